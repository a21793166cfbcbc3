//! Generates the gRPC code. `protox` stands in for `protoc`, so that building needs no system tool.

use std::error::Error;
use std::path::PathBuf;

use prost::Message as _;
use tonic_prost_build::Builder;

/// Messages that the command line prints as they are.
const PRINTED: [&str; 19] = [
    "Wave",
    "Principal",
    "ExceptionRequest",
    "Image",
    "Signer",
    "ImageGroup",
    "Run",
    "AuditEntry",
    "PastException",
    "BreakGlassGrant",
    "Readiness",
    "Diagnosis",
    "Token",
    "Adoption",
    "OpenFinding",
    "ExceptionUse",
    "PolicyExplanation",
    "AuthorityExplanation",
    "SignatureExplanation",
];
const PRINTED_TIMES: [&str; 20] = [
    "Wave.until",
    "Principal.expires",
    "ExceptionRequest.expires",
    "ExceptionRequest.requested",
    "Image.first_seen",
    "Image.last_seen",
    "Image.looked_up",
    "Run.since",
    "Run.until",
    "AuditEntry.time",
    "PastException.since",
    "PastException.until",
    "BreakGlassGrant.since",
    "BreakGlassGrant.expires",
    "Token.expires",
    "OpenFinding.since",
    "OpenFinding.checked",
    "OpenFinding.exception_ends",
    "ExceptionUse.expires",
    "ExceptionUse.last_used",
];
const AS_TEXT: &str = "#[serde(serialize_with = \"crate::serialize_time\")]";
const UNLESS_EMPTY: &str = "#[serde(skip_serializing_if = \"Vec::is_empty\")]";
const AS_JSON: &str = "#[derive(serde::Serialize)] #[serde(rename_all = \"camelCase\")]";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=countersign");
    let files = [
        "admission",
        "audit",
        "clusters",
        "doctor",
        "documents",
        "events",
        "explain",
        "identity",
        "images",
        "inventory",
        "objects",
        "passes",
        "tokens",
        "reports",
        "requests",
        "rollouts",
    ]
    .map(|name| format!("countersign/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    std::fs::write(
        PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    // Ordered maps encode the same way each time, which the shim's decision keys rely on.
    let builder = tonic_prost_build::configure().btree_map(".").skip_debug([".countersign.v1.Login"]);
    let as_json =
        |builder: Builder, name: &str| builder.message_attribute(format!(".countersign.v1.{name}"), AS_JSON);
    let as_text =
        |builder: Builder, name: &str| builder.field_attribute(format!(".countersign.v1.{name}"), AS_TEXT);
    let builder = PRINTED_TIMES.into_iter().fold(builder, as_text);
    let builder = builder.field_attribute(".countersign.v1.Readiness.notes", UNLESS_EMPTY);
    let builder = builder.field_attribute(".countersign.v1.Token.teams", UNLESS_EMPTY);
    PRINTED.into_iter().fold(builder, as_json).compile_fds(descriptors)?;
    Ok(())
}
