name: polynomial
degree: 2
