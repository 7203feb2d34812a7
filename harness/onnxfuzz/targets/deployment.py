"""How a deployed session differs from one that tests a provider."""

# The nodes that a provider does not take run on the CPU.
WITH_FALLBACK = ("session.disable_cpu_ep_fallback", "0")
