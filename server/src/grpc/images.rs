//! The calls behind `images`, `discover` and `suggest`.

use countersign_proto::to_timestamp;
use countersign_proto::v1::image_service_server::ImageService;
use countersign_proto::v1::{
    self, DiscoverRequest, DiscoverResponse, DiscoveryProgress, GetDiscoveryProgressRequest, GetGapsRequest,
    GetGapsResponse, GroupImagesRequest, GroupImagesResponse, ListImagesRequest, ListRunsRequest,
    SuggestRequest, SuggestResponse,
};
use countersign_store::{ImageFilter, ImageGroup, ImageSigner, ListedImage, ListedRun, Silence};
use futures::stream::{self, BoxStream, StreamExt as _, TryStreamExt as _};
use jiff::civil::Date;
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::Error;
use crate::app::images::{GROUPINGS, Gaps, IMAGE_STATES, Leftover, Suggestion};
use crate::app::reports::filter;

#[tonic::async_trait]
impl ImageService for Api {
    type ListImagesStream = BoxStream<'static, Result<v1::Image, Status>>;
    type ListRunsStream = BoxStream<'static, Result<v1::Run, Status>>;

    async fn list_images(
        &self,
        request: Request<ListImagesRequest>,
    ) -> Result<Response<Self::ListImagesStream>, Status> {
        let principal = auth::principal(&request)?;
        let view = self.view(&request)?;
        let ListImagesRequest { filter, limit } = request.into_inner();
        let images = view.images(&image_filter(filter)?, convert::limit(limit)).await?;
        Ok(Response::new(auth::while_valid(
            &self.app.fleet,
            principal,
            stream::iter(images).map(image).map(Ok),
        )))
    }

    async fn group_images(
        &self,
        request: Request<GroupImagesRequest>,
    ) -> Result<Response<GroupImagesResponse>, Status> {
        let view = self.view(&request)?;
        let GroupImagesRequest { filter, by, limit } = request.into_inner();
        let by = convert::one_of(&by, &GROUPINGS)?;
        let groups = view.image_groups(&image_filter(filter)?, by, convert::limit(limit)).await?;
        Ok(Response::new(GroupImagesResponse { groups: groups.into_iter().map(group).collect() }))
    }

    async fn list_runs(
        &self,
        request: Request<ListRunsRequest>,
    ) -> Result<Response<Self::ListRunsStream>, Status> {
        let principal = auth::principal(&request)?;
        let view = self.view(&request)?;
        let ListRunsRequest { filter, day, limit } = request.into_inner();
        let runs = view.runs_on(date(&day)?, image_filter(filter)?).await?;
        let runs = runs.take(convert::limit(limit).map_or(usize::MAX, |limit| limit as usize));
        Ok(Response::new(auth::while_valid(
            &self.app.fleet,
            principal,
            runs.map_ok(run).map_err(Status::from),
        )))
    }

    async fn get_gaps(&self, request: Request<GetGapsRequest>) -> Result<Response<GetGapsResponse>, Status> {
        let view = self.view(&request)?;
        let GetGapsRequest { cluster, day } = request.into_inner();
        let Gaps { silences, record_start, is_behind } =
            view.gaps_on(date(&day)?, convert::searched(&cluster).as_deref()).await?;
        Ok(Response::new(GetGapsResponse {
            silences: silences.into_iter().map(silence).collect(),
            record_start: record_start.map(to_timestamp),
            behind: is_behind,
        }))
    }

    async fn discover(
        &self,
        request: Request<DiscoverRequest>,
    ) -> Result<Response<DiscoverResponse>, Status> {
        let (images, awaiting_scan) =
            self.app.discover(&*auth::principal(&request)?, &request.get_ref().globs).await?;
        Ok(Response::new(DiscoverResponse { images: images.try_into().unwrap_or(i64::MAX), awaiting_scan }))
    }

    async fn get_discovery_progress(
        &self,
        request: Request<GetDiscoveryProgressRequest>,
    ) -> Result<Response<DiscoveryProgress>, Status> {
        let view = self.view(&request)?;
        let (waiting, faults) = view.discovery_progress().await?;
        Ok(Response::new(DiscoveryProgress { waiting, faults }))
    }

    async fn suggest(&self, request: Request<SuggestRequest>) -> Result<Response<SuggestResponse>, Status> {
        let view = self.view(&request)?;
        let (policies, rest) = view.suggest().await?;
        let policies = policies.into_iter().map(suggestion).collect();
        Ok(Response::new(SuggestResponse { policies, rest: rest.into_iter().map(leftover).collect() }))
    }
}

fn image_filter(given: Option<v1::ImageFilter>) -> Result<ImageFilter, Error> {
    let v1::ImageFilter { cluster, namespace, team, policy, state, signer } = given.unwrap_or_default();
    Ok(ImageFilter {
        text: None,
        image: None,
        place: filter(&cluster, &namespace, &team, &policy),
        state: convert::choice(&state, &IMAGE_STATES)?,
        signer: convert::searched(&signer),
    })
}

fn date(text: &str) -> Result<Date, Error> {
    text.parse().map_err(|_| Error::invalid(text, "write a day such as 2027-03-01"))
}

fn image(listed: ListedImage) -> v1::Image {
    v1::Image {
        image: listed.image,
        tags: listed.tags,
        signers: listed.signers.into_iter().map(signer).collect(),
        attestations: listed.attestations,
        state: listed.state,
        workloads: listed.workloads,
        first_seen: Some(to_timestamp(listed.first_seen)),
        last_seen: listed.last_seen.map(to_timestamp),
        looked_up: listed.looked_up.map(to_timestamp),
        fault: listed.fault.unwrap_or_default(),
    }
}

fn signer(ImageSigner { kind, name, issuer, key_id, claims, annotations }: ImageSigner) -> v1::Signer {
    v1::Signer { kind, name, issuer, key_id, claims, annotations }
}

fn group(group: ImageGroup) -> v1::ImageGroup {
    let ImageGroup { name, kind, issuer, images, workloads, passing, failing, excepted, uncovered, unknown } =
        group;
    v1::ImageGroup { name, kind, issuer, images, workloads, passing, failing, excepted, uncovered, unknown }
}

fn run(listed: ListedRun) -> v1::Run {
    v1::Run {
        cluster: listed.cluster,
        namespace: listed.namespace,
        kind: listed.kind,
        name: listed.name,
        team: listed.team,
        image: listed.image,
        tag: listed.tag.unwrap_or_default(),
        signers: listed.signers.into_iter().map(signer).collect(),
        attestations: listed.attestations,
        state: listed.state,
        reason: listed.reason,
        exception: listed.exception,
        break_glass: listed.break_glass,
        since: Some(to_timestamp(listed.since)),
        until: listed.until.map(to_timestamp),
    }
}

fn silence(Silence { cluster, since, until }: Silence) -> v1::Silence {
    v1::Silence { cluster, since: Some(to_timestamp(since)), until: until.map(to_timestamp) }
}

fn suggestion(Suggestion { document, passing, failing, unknown }: Suggestion) -> v1::Suggestion {
    v1::Suggestion { document: document.to_string(), passing, failing, unknown }
}

fn leftover(Leftover { repository, reason, workloads }: Leftover) -> v1::Leftover {
    v1::Leftover { repository, reason: reason.to_owned(), workloads }
}
