//! Puts a question about images to the service. Protobuf ends here.

use countersign_client::{Connection, NoAnswer, call_by, from_verdict};
use countersign_decision::{Covered, Verdict};
use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::{self, DecideRequest, DecideResponse};
use countersign_workload::{Digest, ImageSlot, Workload};
use prost::Message as _;

use super::{Call, PullSecrets};
use crate::service::answers::Answer;
use crate::service::link::traced;

pub struct ImageService {
    pub connection: Connection,
    /// Set where the shim forwards pull secrets.
    pub pull_secrets: Option<PullSecrets>,
}

pub(super) struct Question<'a> {
    pub call: &'a Call<'a>,
    pub images: &'a [ImageSlot],
    /// False where it is too late to pin a tag.
    pub may_resolve_tags: bool,
    /// An update leaves these images as they were, and changes something else.
    pub are_unchanged: bool,
}

pub(super) struct Reply {
    pub revision: i64,
    /// One for each image, in order.
    pub verdicts: Vec<Verdict>,
    /// The service gave it for an earlier request.
    pub is_reused: bool,
}

impl ImageService {
    pub(super) async fn ask(&self, question: &Question<'_>) -> Result<Reply, NoAnswer> {
        let Answer { response, is_reused } =
            self.send_with_logins(question.call, question.to_request()).await?;
        let verdicts = response.verdicts.into_iter().map(from_verdict).collect();
        Ok(Reply { revision: response.revision, verdicts, is_reused })
    }

    /// A login leaves the cluster only for an image whose registry has refused the service.
    async fn send_with_logins(
        &self,
        call: &Call<'_>,
        mut request: DecideRequest,
    ) -> Result<Answer, NoAnswer> {
        let Some(secrets) = &self.pull_secrets else { return self.send_or_reuse(call, &request).await };
        request.logins = secrets.logins(call, &request.images).await;
        let reply = self.send_or_reuse(call, &request).await?;
        let mut was_refused = false;
        for (image, verdict) in request.images.iter().zip(&reply.response.verdicts) {
            if verdict.wants_login {
                secrets.note_asked(image);
                was_refused = true;
            }
        }
        if !was_refused {
            return Ok(reply);
        }
        let logins = secrets.logins(call, &request.images).await;
        if logins == request.logins {
            return Ok(reply);
        }
        request.logins = logins;
        // The service has answered, so running out of time now is no outage.
        Ok(self.send_or_reuse(call, &request).await.unwrap_or(reply))
    }

    async fn send_or_reuse(&self, call: &Call<'_>, request: &DecideRequest) -> Result<Answer, NoAnswer> {
        // A caller who allows too little time must not be able to hand others its timeout.
        if call.is_hurried {
            return self.send(call, request).await.map(Answer::fresh);
        }
        let mut question = request.encode_to_vec();
        // A pass is remembered by the request that got it, which a dry run does not do.
        question.push(u8::from(call.request.dry_run == Some(true)));
        call.state.answers.get(Digest::sha256(&question), call.deadline, self.send(call, request)).await
    }

    async fn send(&self, call: &Call<'_>, request: &DecideRequest) -> Result<DecideResponse, NoAnswer> {
        // The uid is added last, since it is only for logs and would make each question a new one.
        let request = &DecideRequest { uid: call.request.uid.clone(), ..request.clone() };
        let client =
            AdmissionServiceClient::new(self.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let send = |request| async { client.clone().decide(traced(request)).await };
        let reply = call_by(&self.connection, call.deadline, request, send).await?;
        if reply.verdicts.len() != request.images.len() {
            return Err(NoAnswer {
                cause: "its answer does not fit the question".to_owned(),
                is_outage: true,
            });
        }
        Ok(reply)
    }
}

impl Question<'_> {
    /// All that the service is told of the request and these images.
    pub fn facts_as_bytes(call: &Call<'_>, images: &[ImageSlot]) -> Vec<u8> {
        facts(call, images).encode_length_delimited_to_vec()
    }

    fn to_request(&self) -> DecideRequest {
        let unchanged = if self.are_unchanged { self.images.len() } else { 0 };
        DecideRequest {
            revoked_at: self.call.state.revision,
            owner: Some(self.call.excepted_as()),
            resolve_tags: self.may_resolve_tags,
            unchanged_images: (0..).take(unchanged).collect(),
            ..facts(self.call, self.images)
        }
    }
}

fn facts(Call { context, object }: &Call<'_>, images: &[ImageSlot]) -> DecideRequest {
    let super::Context { request, state, owner, namespace_labels, .. } = context;
    let covered = Covered {
        namespace: &request.namespace,
        namespace_labels: namespace_labels.as_ref(),
        kinds: &[object.new.kind()],
        labels: &object.new.labels(),
        images: &Vec::from_iter(images.iter().map(|slot| slot.image.as_str())),
    };
    let sight = state.readers.sight_of(&covered);
    let excerpt = |workload: &Workload| {
        let mut excerpt = state.reads.excerpt(workload.object());
        sight.narrow(&mut excerpt);
        excerpt.to_string().into_bytes()
    };
    let user = &request.user_info;
    DecideRequest {
        operation: request.operation.clone(),
        resource: Some(v1::Resource {
            group: request.resource.group.clone(),
            version: request.resource.version.clone(),
            resource: request.resource.resource.clone(),
            subresource: request.sub_resource.clone(),
            kind: request.kind.kind.clone(),
        }),
        namespace: request.namespace.clone(),
        user: Some(v1::User {
            name: user.username.clone(),
            uid: user.uid.clone(),
            groups: user.groups.clone(),
        }),
        labels: object.new.labels(),
        owner: Some(owner.clone()),
        namespace_labels: namespace_labels.clone().map(|values| v1::Labels { values }),
        object: Some(&object.new).filter(|_| state.reads.any()).map(excerpt).unwrap_or_default(),
        old_object: object.old.as_ref().filter(|_| state.reads.any()).map(excerpt).unwrap_or_default(),
        images: images.iter().map(|slot| slot.image.clone()).collect(),
        ..DecideRequest::default()
    }
}
