"""Genotypes, their files, and the matching of variants between cohorts."""
