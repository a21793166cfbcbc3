//! Rules fail closed.
