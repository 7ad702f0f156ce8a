//! SimuScale's agent.
