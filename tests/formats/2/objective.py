def objective(trial):
    x = trial.suggest_float("x", -2, 2)
    kind = trial.suggest_categorical("kind", ["square", "absolute"])
    trial.set_user_attr("sign", "plus" if x > 0 else "minus")
    return x * x if kind == "square" else abs(x)
