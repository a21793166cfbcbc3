//! Credentials and Secrets stay where they belong.

mod hosts;
mod secrets;
