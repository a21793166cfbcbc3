//! The defaults of volumes and of claims on them.

use super::container::default_pull_policy;
use super::{FILE, METADATA, RESOURCES, SELECTOR, SOURCE};
use crate::json::{self, Object};
use crate::shape::{Field::*, PLAIN, Shape};

pub const VOLUME: Shape = Shape::of(&[
    ("azureDisk", Nested(&AZURE_DISK)),
    ("configMap", Nested(&FILES)),
    ("csi", Nested(&Shape::of(&[("fsType", Kept), ("readOnly", Kept), ("volumeAttributes", Strings)]))),
    ("downwardAPI", Nested(&FILES)),
    ("emptyDir", Nested(&Shape::of(&[("sizeLimit", Quantity)]))),
    ("ephemeral", Nested(&Shape::of(&[("volumeClaimTemplate", Nested(&EPHEMERAL_CLAIM))]))),
    ("fc", Nested(&Shape::of(&[("lun", Kept)]))),
    ("flexVolume", Nested(&Shape::of(&[("options", Strings)]))),
    ("hostPath", Nested(&Shape::of(&[("type", Text(""))]))),
    ("image", Nested(&PLAIN.then(|image| default_pull_policy(image, "reference", "pullPolicy")))),
    ("iscsi", Nested(&Shape::of(&[("iscsiInterface", Text("default")), ("lun", Number(0))]))),
    ("projected", Nested(&Shape::of(&[("defaultMode", Number(0o644)), ("sources", Nested(&PROJECTION))]))),
    ("rbd", Nested(&RBD)),
    ("scaleIO", Nested(&Shape::of(&[("fsType", Text("xfs")), ("storageMode", Text("ThinProvisioned"))]))),
    ("secret", Nested(&FILES)),
])
.then(|volume| {
    if volume.keys().all(|key| key == "name") {
        json::child(volume, "emptyDir");
    }
});

const FILES: Shape =
    Shape::of(&[("defaultMode", Number(0o644)), ("items", Nested(&FILE)), ("optional", Kept)]);

const PROJECTION: Shape = Shape::of(&[
    ("configMap", Nested(&SOURCE)),
    ("downwardAPI", Nested(&SOURCE)),
    ("secret", Nested(&SOURCE)),
    ("serviceAccountToken", Nested(&Shape::of(&[("expirationSeconds", Number(3600))]))),
]);

const AZURE_DISK: Shape = Shape::of(&[
    ("cachingMode", Text("ReadWrite")),
    ("fsType", Text("ext4")),
    ("kind", Text("Shared")),
    ("readOnly", Flag(false)),
]);

const RBD: Shape =
    Shape::of(&[("keyring", Text("/etc/ceph/keyring")), ("pool", Text("rbd")), ("user", Text("admin"))]);

pub const CLAIM: Shape =
    Shape::of(&[("metadata", Kept), ("spec", Always(&CLAIM_SPEC)), ("status", Always(&PENDING))])
        .then(admit_claim);

/// A claim in a StatefulSet.
pub const CLAIM_TEMPLATE: Shape = Shape::of(&[
    ("apiVersion", Text("v1")),
    ("kind", Text("PersistentVolumeClaim")),
    ("metadata", Always(&METADATA)),
    ("spec", Always(&CLAIM_SPEC)),
    ("status", Always(&PENDING)),
]);

const EPHEMERAL_CLAIM: Shape = Shape::of(&[("metadata", Always(&METADATA)), ("spec", Always(&CLAIM_SPEC))]);
const PENDING: Shape = Shape::of(&[("phase", Text("Pending"))]);

const CLAIM_SPEC: Shape = Shape::of(&[
    ("dataSource", Nested(&DATA_SOURCE)),
    ("dataSourceRef", Nested(&DATA_SOURCE)),
    ("resources", Always(&RESOURCES)),
    ("selector", Nested(&SELECTOR)),
    ("storageClassName", Kept),
    ("volumeAttributesClassName", Kept),
    ("volumeMode", Text("Filesystem")),
]);

const DATA_SOURCE: Shape = Shape::of(&[("apiGroup", Json("null"))]);

fn admit_claim(claim: &mut Object) {
    if let Some(metadata) = json::child(claim, "metadata") {
        json::include(metadata, "finalizers", "kubernetes.io/pvc-protection");
    }
    if let Some(spec) = json::child(claim, "spec") {
        json::mirror(spec, "dataSource", "dataSourceRef");
    }
}
