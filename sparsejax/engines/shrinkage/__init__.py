"""The posterior under a mixture of normals whose weights are learnt (as in BayesR: Erbe et al., 2012).

`prior` has the model and draws its parameters, `sweep` takes `kernels.gibbs` through all the features, and
`chains` runs that until the chains' predictions agree.
"""
