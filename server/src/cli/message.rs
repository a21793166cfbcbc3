//! The flag with which a command that changes something says why.

use countersign_proto::{MAX_AUDIT_MESSAGE_BYTES, MESSAGE_HEADER};
use tonic::Request;
use tonic::metadata::MetadataValue;

use super::Remote;

#[derive(clap::Args)]
pub(super) struct MessageArgs {
    /// Why, for `countersign audit`
    #[arg(short, long, value_name = "TEXT", value_parser = parse_message)]
    pub message: Option<String>,
}

impl MessageArgs {
    /// Makes a request that carries the message.
    pub async fn attach<T>(&self, remote: &Remote, request: T) -> anyhow::Result<Request<T>> {
        let mut request = Request::new(request);
        if let Some(message) = &self.message {
            remote.require_support_for("--message").await?;
            request.metadata_mut().insert_bin(MESSAGE_HEADER, MetadataValue::from_bytes(message.as_bytes()));
        }
        Ok(request)
    }
}

fn parse_message(text: &str) -> Result<String, String> {
    if text.len() > MAX_AUDIT_MESSAGE_BYTES {
        return Err(format!("a message has up to {MAX_AUDIT_MESSAGE_BYTES} bytes"));
    }
    Ok(text.to_owned())
}
