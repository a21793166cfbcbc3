//! Credentials and Secrets stay where they belong.
