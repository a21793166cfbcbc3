//! The `countersign.v1` gRPC API.

pub use prost_types::{Duration as ProtoDuration, Timestamp as ProtoTime};

#[expect(clippy::allow_attributes_without_reason, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("countersign.v1");
}

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The metadata in which a call that changes something says why, for the audit trail.
pub const MESSAGE_HEADER: &str = "countersign-message-bin";
pub const MAX_AUDIT_MESSAGE_BYTES: usize = 2000;

/// The largest message that either side takes.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

impl std::fmt::Debug for v1::Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login").field("image", &self.image).finish_non_exhaustive()
    }
}

impl v1::Outcome {
    /// The word used in annotations, metrics and JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Deny => "deny",
            Self::Unspecified => "unknown",
        }
    }
}

/// Protobuf's timestamp as jiff's. None if it is out of range.
pub fn from_timestamp(time: prost_types::Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::new(time.seconds, time.nanos).ok()
}

pub fn to_timestamp(time: jiff::Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

fn serialize_time<S: serde::Serializer>(
    time: &Option<prost_types::Timestamp>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&time.and_then(from_timestamp), serializer)
}
