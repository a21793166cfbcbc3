//! Credentials and Secrets stay where they belong.

mod admin_token;
mod hosts;
mod secrets;
