//! The service's memory while many images with large SBOMs are admitted at once.

use std::time::{Duration, Instant};

use anyhow::ensure;
use countersign_testbed::{Format, Image, Registry, Signer, tools};
use countersign_workload::Digest;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Size;
use crate::lab::site::{NAMESPACE, Site, Template};
use crate::lab::usage::Usage;
use crate::lab::{Central, Lab, insecure};
use crate::load::block_on;
use crate::report::{Figure, Row, Target, progress};

const SPDX: &str = "https://spdx.dev/Document";
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(180);

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let registry = Registry::start()?;
    let signer = Signer::new()?;
    progress(format!("  attesting {} images", size.sbom_images));
    let mut images = Vec::new();
    for (number, format) in (0..size.sbom_images).zip(Format::BOTH.into_iter().cycle()) {
        let image = registry.push(&format!("app-{number}"), "v1")?;
        signer.attest(&image, format, SPDX, &sbom(number, size.sbom_bytes))?;
        images.push(image);
    }

    let mut central = lab.bare_central(1, &[&insecure(registry.address)])?;
    let path = tools::path_with(tools::find("cue")?.parent())?;
    restart(&mut central, &path.to_string_lossy())?;
    central.apply(&[policy(&signer)])?;
    let site = Site::start(&central)?;
    let mut rows = Vec::new();
    for (id, source) in [("sboms", "the registry"), ("sboms-stored", "Postgres")] {
        let denials = block_on(try_join_all(images.iter().map(|image| admit(&site, image))))?;
        let peak = Figure::Mebibytes(Usage::of(central.service()?.process()?)?.peak_memory);
        let megabytes = size.sbom_bytes / 1_000_000;
        let work =
            format!("Service memory at its peak, {} SBOMs of {megabytes} MB from {source}", images.len());
        let row = Row::new(id, work, peak, Target::AtMost(400.0));
        rows.push(
            row.count("retries", denials.iter().sum())
                .count("verifications", central.metric("verifications_total")?),
        );
        restart(&mut central, &path.to_string_lossy())?;
    }
    Ok(rows)
}

fn restart(central: &mut Central, path: &str) -> anyhow::Result<()> {
    central.replicas.iter_mut().try_for_each(|replica| replica.restart_with(&[], &[("PATH", path)]))
}

/// Tries again as a controller would, and returns how often it had to. Only a fault may deny the Pod.
async fn admit(site: &Site, image: &Image) -> anyhow::Result<u64> {
    let pod = json!({"metadata": {"generateName": "app-"}, "spec": {"containers": [{"name": "app", "image": image.tagged()}]}});
    let template = Template { namespace: NAMESPACE.to_owned(), pod };
    let give_up = Instant::now() + LONGEST_WAIT;
    let mut retries = 0;
    while let Err(denial) = site.create_pod(&template).await {
        let may_pass_later =
            ["timed out", "unreachable"].iter().any(|cause| denial.to_string().contains(cause));
        ensure!(may_pass_later && Instant::now() < give_up, denial);
        retries += 1;
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    Ok(retries)
}

fn policy(signer: &Signer) -> Value {
    let rule = json!({"type": "cue", "data": "predicate: spdxVersion: \"SPDX-2.3\""});
    let authority = json!({
        "key": {"data": signer.public_key}, "attestations": [{"name": "sbom", "predicateType": SPDX, "policy": rule}],
    });
    json!({
        "apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": "sbom"},
        "spec": {"images": [{"glob": "127.0.0.1:*/**"}], "authorities": [authority]},
    })
}

/// Has packages of the usual shape and size, until it is this large.
fn sbom(image: usize, bytes: usize) -> Value {
    let mut packages = Vec::new();
    let mut written = 0;
    while written < bytes {
        let name = format!("package-{image}-{}", packages.len());
        let package = json!({
            "SPDXID": format!("SPDXRef-{name}"), "name": name, "versionInfo": "1.0.0", "licenseConcluded": "MIT",
            "downloadLocation": "NOASSERTION", "filesAnalyzed": false,
            "checksums": [{"algorithm": "SHA256", "checksumValue": Digest::sha256(name.as_bytes()).hex()}],
            "externalRefs": [{"referenceType": "purl", "referenceLocator": format!("pkg:npm/{name}@1.0.0")}],
        });
        written += package.to_string().len() + 1;
        packages.push(package);
    }
    json!({"spdxVersion": "SPDX-2.3", "packages": packages})
}
