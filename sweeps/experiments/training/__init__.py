"""What the experiments that train a recurrent cell share: parameters, the model and the loop."""
