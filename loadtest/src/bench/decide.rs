//! The service's `Decide`, as shims call it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::http::uri::PathAndQuery;
use countersign_client::Connection;
use countersign_proto::v1::DecideRequest;
use countersign_testbed::{Behaviour, Proxy};
use futures::future::try_join_all;
use tonic_health::pb::HealthCheckResponse;

use super::{Size, alternate};
use crate::lab::usage::Usage;
use crate::lab::{self, Central, Lab};
use crate::load::{self, Latencies, block_on};
use crate::report::{Figure, Row, Target};
use crate::simulated::Fleet;
use crate::simulated::made_up::{self, Image};

const CALLERS: usize = 64;
const CONNECTIONS: usize = 4;
pub const WARM_IMAGES: usize = 100;
/// The health check reads a request's first field as the name of a service, and skips the others.
const CHECKED_SERVICE: &str = "countersign.v1.AdmissionService";

/// Has every replica of `fleet`'s verify some images, and returns them.
pub fn warm(lab: &Lab, fleet: &Fleet) -> anyhow::Result<Vec<Image>> {
    let images = lab.catalog.signed(WARM_IMAGES);
    fleet.each("images verified", images.len().max(fleet.0.len()), async |turn, _| {
        fleet.admit(turn, &images).await
    })?;
    Ok(images)
}

/// Beside the health check, which is sent the same bytes and does nothing, not even check the token.
pub fn throughput(lab: &Lab, size: &Size) -> anyhow::Result<Row> {
    let central = lab.central("enforce")?;
    let fleet = Arc::new(central.join(CONNECTIONS)?);
    let request = |image: Image| DecideRequest {
        uid: CHECKED_SERVICE.to_owned(),
        ..made_up::admission([image.running])
    };
    let requests: Arc<[DecideRequest]> = warm(lab, &fleet)?.into_iter().map(request).collect();
    let spent = || anyhow::Ok(Usage::of(central.service()?.process()?)?.processor_time);
    let mut sides = [(0, Duration::ZERO); 2];
    for _ in 0..size.rounds {
        for (is_empty, (calls, time)) in [false, true].into_iter().zip(&mut sides) {
            let (fleet, requests, before) = (Arc::clone(&fleet), Arc::clone(&requests), spent()?);
            *calls += load::saturate(CALLERS, size.round_time, move || {
                let (shim, requests) = (fleet.shim(rand::random::<u16>().into()), Arc::clone(&requests));
                async move {
                    let request = made_up::pick(&requests, rand::random::<u16>().into())
                        .context("there is no image")?;
                    if is_empty {
                        do_nothing(shim?.connection(), request.clone()).await
                    } else {
                        shim?.admit(request).await
                    }
                }
            })?;
            *time += spent()? - before;
        }
    }
    let ([ours, empty], time) = (sides, size.round_time * size.rounds.try_into()?);
    let nanoseconds_each =
        |(calls, spent): (u64, Duration)| u64::try_from(spent.as_nanos()).unwrap_or(u64::MAX) / calls.max(1);
    let row = Row::new(
        "throughput",
        "Warm Decide throughput, 100 policies",
        Figure::rate(ours.0, time),
        Target::AtLeast(0.5),
    );
    Ok(row
        .against("empty RPC", Figure::rate(empty.0, time))
        .count("verifications", central.metric("verifications_total")?)
        .count("serviceNanosecondsPerDecide", nanoseconds_each(ours))
        .count("serviceNanosecondsPerEmptyCall", nanoseconds_each(empty)))
}

async fn do_nothing(connection: Connection, request: DecideRequest) -> anyhow::Result<()> {
    let (mut client, path) =
        (tonic::client::Grpc::new(connection), PathAndQuery::from_static("/grpc.health.v1.Health/Check"));
    client
        .unary::<_, HealthCheckResponse, _>(
            tonic::Request::new(request),
            path,
            tonic_prost::ProstCodec::default(),
        )
        .await?;
    Ok(())
}

pub fn many_policies(lab: &Lab, size: &Size) -> anyhow::Result<Row> {
    let start = |policies| {
        let central = lab.bare_central(1, &[])?;
        central.apply(&lab.policies(policies, "enforce"))?;
        let fleet = central.join(1)?;
        anyhow::Ok((warm(lab, &fleet)?, fleet, central))
    };
    let (many, few) = (start(size.many_policies)?, start(10)?);
    let [many, few]: [Latencies; 2] = alternate(size.rounds, |side| {
        let (images, fleet, _): &(_, _, Central) = if side == 0 { &many } else { &few };
        load::steady(size.rate, size.round_time, |turn| fleet.admit(turn, images))?.all_right()
    })?;
    let work = format!("Warm Decide with {} policies", size.many_policies);
    Ok(Row::new("many-policies", work, &many, Target::AtMost(1.5)).against("10 policies", &few))
}

/// The registry is slow enough for every request to arrive while the image is being verified.
pub fn herd(lab: &Lab, size: &Size) -> anyhow::Result<Row> {
    let registry = Proxy::start(lab.catalog.address)?;
    registry.behave(Behaviour { delay: Duration::from_millis(200), ..Behaviour::default() });
    let central = lab.bare_central(2, &[&lab::insecure(registry.address)])?;
    central.apply(&lab.policies(lab::USUAL_POLICIES, "enforce"))?;
    let replica = |number| made_up::pick(&central.replicas, number).map(|replica| lab::url(replica.address));
    let fleet = Fleet::join(&central.admin, "cluster", size.herd_clusters, replica)?;
    let image = lab.catalog.signed_at(registry.address, 1);
    block_on(try_join_all((0..size.herd).map(|turn| fleet.admit(turn, &image))))?;
    let work = format!(
        "Verifications for {} admissions at once, {} clusters, 2 replicas",
        size.herd, size.herd_clusters
    );
    let row =
        Row::new("herd", work, Figure::Count(central.metric("verifications_total")?), Target::AtMost(1.0));
    Ok(row.count("decisions", central.metric("decisions_total")?))
}
