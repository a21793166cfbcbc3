//! The authorizer's methods, which compile, but which only the API server can answer.

use super::Library;
use crate::error::fail;

pub const LIBRARY: Library = Library {
    signatures: ".path/1 .group/1 .serviceAccount/2 .resource/1 .subresource/1 .namespace/1 .name/1 \
        .fieldSelector/1 .labelSelector/1 .check/1 .allowed/0 .reason/0 .errored/0 .error/0",
    call: |_, name, _| fail(format!("'{name}' needs the authorizer, which only the API server has")),
};
