"""One module or package per capture format. Each defines `FORMAT`, and is registered automatically."""
