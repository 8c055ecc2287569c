defaults: [gaussian, _self_]

name: counts
components: 4  # Of the mixture that lets parts change together.
