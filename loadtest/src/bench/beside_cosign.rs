//! Images that cosign has signed, in the reference registry, 50 ms away.

use std::time::Duration;

use anyhow::Context as _;
use countersign_testbed::{Behaviour, Format, Proxy, Registry, Signer};

use super::{Size, cosign, repeat};
use crate::lab::{self, Central, Lab};
use crate::load::{Latencies, block_on};
use crate::report::{Row, Target};
use crate::simulated::made_up;

const DISTANCE: Duration = Duration::from_millis(50);
const IMAGES_IN_A_POD: usize = 8;

/// The registry, and whose signatures it has.
pub struct Source {
    pub proxy: Proxy,
    registry: Registry,
    signer: Signer,
}

/// One side of the comparison.
#[derive(Default)]
struct Effort {
    latencies: Latencies,
    requests: u64,
}

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let (registry, signer) = (Registry::start()?, Signer::new()?);
    // The other experiments' images are signed as cosign would have it.
    let sample: Vec<_> = lab.catalog.signed(1).into_iter().map(|image| image.running).collect();
    cosign::verify(&signer, &lab.catalog.public_key, Format::Legacy, &sample)?;
    let source = &Source { proxy: Proxy::start(registry.address)?, registry, signer };
    let legacy = source.publish(Format::Legacy, size.fresh_images + 1)?;
    let bundles = source.publish(Format::Bundle, size.fresh_images + 1)?;
    let pod = legacy.get(..=IMAGES_IN_A_POD).context("there are too few images")?;
    source.proxy.behave(Behaviour { delay: DISTANCE, ..Behaviour::default() });

    let compare = |id, work, most, format, images: &[String], at_once| {
        let (mut ours, mut theirs) = (Effort::default(), Latencies::default());
        for _ in 0..size.rounds {
            source.first_admissions(lab, images, at_once, &mut ours)?;
            let times = cosign::verify(&source.signer, &source.signer.public_key, format, images)?;
            times.chunks(at_once).for_each(|times| theirs.record(times.iter().sum(), Ok(())));
        }
        let row = Row::new(id, work, &ours.latencies, Target::AtMost(most))
            .against(if at_once == 1 { "cosign" } else { "cosign, in turn" }, &theirs);
        let images = ours.latencies.count() * at_once as u64;
        anyhow::Ok((row.count("images", images).count("registryRequests", ours.requests), theirs))
    };
    let (sig, per_image) = compare(
        "first-sig",
        "First verification, .sig, registry 50 ms away",
        0.6,
        Format::Legacy,
        &legacy,
        1,
    )?;
    let (bundle, _) =
        compare("first-bundle", "First verification, bundle", 0.75, Format::Bundle, &bundles, 1)?;
    let (eight, _) = compare(
        "first-pod",
        "First admission of a Pod with 8 images",
        0.15,
        Format::Legacy,
        pod,
        IMAGES_IN_A_POD,
    )?;
    let again = repeat::run(
        &source.central(lab)?,
        size,
        source,
        pod.first().context("there is no image")?,
        &per_image,
    )?;
    Ok([sig, bundle, eight].into_iter().chain(again).collect())
}

impl Source {
    /// Each in a repository of its own, by digest.
    fn publish(&self, format: Format, count: usize) -> anyhow::Result<Vec<String>> {
        let push = |number| {
            let image = self.registry.push(&format!("{format:?}/app-{number}").to_lowercase(), "v1")?;
            anyhow::Ok(format!("{}/{}@{}", self.proxy.address, image.repository, image.digest))
        };
        let images = (0..count).map(push).collect::<Result<Vec<_>, _>>()?;
        cosign::sign(&self.signer, format, &images).map(|()| images)
    }

    fn central(&self, lab: &Lab) -> anyhow::Result<Central> {
        let central = lab.bare_central(1, &[&lab::insecure(self.proxy.address)])?;
        let mut policies = lab.policies(lab::USUAL_POLICIES, "enforce");
        policies.pop();
        policies.push(lab::policy(made_up::POLICY, "enforce", "127.0.0.1:*/**", &self.signer.public_key));
        central.apply(&policies).map(|()| central)
    }

    /// With a new service and database. As for cosign, the first image is not timed.
    fn first_admissions(
        &self,
        lab: &Lab,
        images: &[String],
        at_once: usize,
        effort: &mut Effort,
    ) -> anyhow::Result<()> {
        let central = self.central(lab)?;
        let shim = central.join(1)?.shim(0)?;
        let admit = |images: &[String]| block_on(shim.admit(&made_up::admission(images.to_vec())));
        let (first, timed) = images.split_at_checked(1).context("there is no image")?;
        admit(first)?;
        self.proxy.take_requests();
        timed.chunks(at_once).try_for_each(|pod| effort.latencies.time(|| admit(pod)))?;
        effort.requests += self.proxy.take_requests().len() as u64;
        Ok(())
    }
}
