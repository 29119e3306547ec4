"""A polygenic background (as in Zhou, Carbonetto and Stephens, PLoS Genetics 9, 2013), in the plain problem.

Every standardised column has a small effect u_j ~ N(0, σ²τ/D). Integrating those out makes the noise's
covariance σ²V, with V = I + τK and K = (N/D) X Xᵀ the kinship of the rows. Any F with FᵀF = V⁻¹ makes the
noise white again, so any method can then look for the large effects in FX and Fy.
"""
