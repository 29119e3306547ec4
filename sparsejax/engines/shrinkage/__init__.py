"""The posterior under a mixture of normals whose weights are learnt (as in BayesR: Erbe et al., 2012).

`prior` has the model and draws its parameters, and `state` a chain's. A `sweep` draws every effect, by
`collapsed` if X can be decomposed and otherwise by `single_site`; `probit` adds two classes. `chains` repeats
that until the chains' predictions agree.
"""
