"""What every method needs: problems, results, the lane loop, working sets, losses and derivatives."""
