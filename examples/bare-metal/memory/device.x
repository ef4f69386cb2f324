/* For Cortex-M: the board names its own interrupt handlers, so there are no defaults to give. */
