//! OCSP, by RFC 6960.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use countersign_policy::Fingerprint;
use jiff::Timestamp;
use x509_cert::der::asn1::{Any, OctetString};
use x509_cert::der::oid::db::{rfc5280, rfc5912, rfc6960};
use x509_cert::der::{self, Decode as _, Encode as _};
use x509_cert::ext::pkix::AuthorityInfoAccessSyntax;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_ocsp::{
    BasicOcspResponse, CertId, CertStatus, OcspGeneralizedTime, OcspRequest, OcspResponse, Request,
    TbsRequest,
};

use super::cache::Answer;
use super::{Asked, Asker, Status, UNDATED_ANSWER, addresses_among, check_period};
use crate::notation::certificate::{Certificate, extension};
use crate::{limits, x509};

const UNREADABLE: &str = "Its answer cannot be read";

pub(super) fn addresses(certificate: &Certificate<'_>) -> Asked<Vec<String>> {
    let access = extension::<AuthorityInfoAccessSyntax>(certificate.read.extensions())?;
    let responders = access
        .iter()
        .flat_map(|access| &access.value.0)
        .filter(|one| one.access_method == rfc5280::ID_AD_OCSP);
    Ok(addresses_among(responders.map(|responder| &responder.access_location)))
}

impl Asker<'_> {
    pub(super) async fn ask_ocsp(
        &self,
        address: &str,
        certificate: &Certificate<'_>,
        issuer: &Certificate<'_>,
    ) -> Asked<Status> {
        let ask = async {
            let (id, request) =
                request(certificate, issuer).map_err(|_| "Its serial number cannot be asked about")?;
            let response =
                self.download(address, Some(&request), limits::OCSP_BYTES, limits::OCSP_TIME).await?;
            read_status(&verified(&response, issuer)?, &id, certificate)
        };
        let key = Fingerprint::of(&(address, certificate.der, issuer.der));
        Ok(Status::clone(&*self.client.revocations.ocsp.get(key, ask).await?))
    }
}

impl Answer for Status {
    fn end(&self) -> Option<Timestamp> {
        match self {
            Self::Good { until } => *until,
            Self::Revoked(_) => None,
        }
    }
}

/// SHA-1 only names the issuer here, and is the one hash that every responder takes.
fn request(certificate: &Certificate<'_>, issuer: &Certificate<'_>) -> der::Result<(CertId, Vec<u8>)> {
    let hash = |bytes: &[u8]| OctetString::new(digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref());
    let id = CertId {
        hash_algorithm: AlgorithmIdentifierOwned { oid: rfc5912::ID_SHA_1, parameters: Some(Any::null()) },
        issuer_name_hash: hash(issuer.read.subject().as_raw())?,
        issuer_key_hash: hash(&issuer.read.public_key().subject_public_key.data)?,
        serial_number: Any::new(der::Tag::Integer, certificate.read.raw_serial())?
            .decode_as::<SerialNumber>()?,
    };
    let request_list = vec![Request { req_cert: id.clone(), single_request_extensions: None }];
    let request = OcspRequest {
        tbs_request: TbsRequest { request_list, ..TbsRequest::default() },
        optional_signature: None,
    };
    Ok((id, request.to_der()?))
}

/// The issuer signs its answers itself, or has issued a certificate for just that.
fn verified(response: &[u8], issuer: &Certificate<'_>) -> Asked<BasicOcspResponse> {
    let response = OcspResponse::from_der(response).map_err(|_| UNREADABLE)?;
    let content =
        response.response_bytes.filter(|content| content.response_type == rfc6960::ID_PKIX_OCSP_BASIC);
    let content = content.ok_or_else(|| format!("It answered {:?}", response.response_status))?.response;
    let basic = BasicOcspResponse::from_der(content.as_bytes()).map_err(|_| UNREADABLE)?;
    // The signed part is taken as it came, since writing it again may give other bytes.
    let parts = Vec::<Any>::from_der(content.as_bytes()).map_err(|_| UNREADABLE)?;
    let signed = parts.first().and_then(|signed| signed.to_der().ok()).ok_or(UNREADABLE)?;

    let has_signed = |signer: &Certificate<'_>| {
        x509::is_signed_by(&signer.key, basic.signature_algorithm.oid, &signed, basic.signature.raw_bytes())
    };
    let is_by_delegate = |der: Vec<u8>| {
        Certificate::read(&der).is_ok_and(|delegate| is_delegate(&delegate, issuer) && has_signed(&delegate))
    };
    let mut attached = basic
        .certs
        .iter()
        .flatten()
        .take(limits::CHAIN_LENGTH)
        .filter_map(|certificate| certificate.to_der().ok());
    if !has_signed(issuer) && !attached.any(is_by_delegate) {
        return Err(
            "Its answer is signed neither by the issuer nor by a responder of the issuer's".to_owned()
        );
    }
    Ok(basic)
}

fn is_delegate(delegate: &Certificate<'_>, issuer: &Certificate<'_>) -> bool {
    let purposes = delegate.purposes().ok().flatten();
    purposes.is_some_and(|purposes| purposes.value.0.contains(&rfc5280::ID_KP_OCSP_SIGNING))
        && delegate.is_valid_at(Timestamp::now())
        && delegate.is_issued_by(issuer)
}

fn read_status(response: &BasicOcspResponse, id: &CertId, certificate: &Certificate<'_>) -> Asked<Status> {
    let is_asked = |other: &CertId| {
        (&other.issuer_name_hash, &other.issuer_key_hash, &other.serial_number)
            == (&id.issuer_name_hash, &id.issuer_key_hash, &id.serial_number)
    };
    let mut answers = response.tbs_response_data.responses.iter();
    let answer =
        answers.find(|answer| is_asked(&answer.cert_id)).ok_or("Its answer is about another certificate")?;
    match answer.cert_status {
        CertStatus::Revoked(_) => {
            Ok(Status::Revoked(format!("OCSP says that \"{}\" is revoked", certificate.subject())))
        }
        CertStatus::Unknown(_) => Err("It does not know the certificate".to_owned()),
        CertStatus::Good(_) => {
            let made = time_of(answer.this_update);
            let end = answer
                .next_update
                .map_or_else(|| made.saturating_add(UNDATED_ANSWER).unwrap_or(made), time_of);
            check_period(made, end)?;
            Ok(Status::Good { until: Some(end) })
        }
    }
}

fn time_of(time: OcspGeneralizedTime) -> Timestamp {
    Timestamp::UNIX_EPOCH.checked_add(time.0.to_unix_duration()).unwrap_or(Timestamp::MAX)
}
