experiment: surface
grid:
  case:
    - {w1: {value: {points: 9}}, w2: {value: {points: 5}}, length: 7}
    - around: {value: {results: latching, trial: "f9ad458cc71b423d"}} # in two shards
      w1: {value: {points: 3}}
      w2: {value: {points: 51}}
