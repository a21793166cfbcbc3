//! Certificate revocation lists and their deltas, by RFC 5280.

use std::collections::HashSet;
use std::sync::Arc;

use countersign_policy::Fingerprint;
use jiff::Timestamp;
use x509_cert::der::Decode as _;
use x509_cert::der::asn1::{ObjectIdentifier, Uint};
use x509_cert::der::oid::db::rfc5280;
use x509_cert::ext::pkix::crl::dp::{DistributionPoint, IssuingDistributionPoint};
use x509_cert::ext::pkix::name::{DistributionPointName, GeneralName};
use x509_cert::ext::pkix::{CrlDistributionPoints, FreshestCrl};
use x509_parser::extensions::X509Extension;
use x509_parser::x509::ReasonCode;

use super::cache::Answer;
use super::{Asked, Asker, Status, addresses_among, check_period};
use crate::limits;
use crate::notation::certificate::{Certificate, extension, time_of};

const UNDERSTOOD: [ObjectIdentifier; 2] =
    [rfc5280::ID_CE_ISSUING_DISTRIBUTION_POINT, rfc5280::ID_CE_DELTA_CRL_INDICATOR];
const SERIAL_BYTES: usize = 80;

/// A CRL that its issuer has signed.
pub(super) struct List {
    revoked: HashSet<Vec<u8>>,
    /// A delta lifts a hold from these.
    released: HashSet<Vec<u8>>,
    next_update: Timestamp,
    number: Option<Uint>,
    /// For a delta, this is the number of the oldest list that it goes with.
    base_number: Option<Uint>,
    deltas: Vec<String>,
    scope: Option<IssuingDistributionPoint>,
}

pub(super) fn addresses(certificate: &Certificate<'_>) -> Asked<Vec<String>> {
    Ok(addresses_among(points_of(certificate)?.iter().flat_map(names_of)))
}

impl Asker<'_> {
    pub(super) async fn ask_crl(
        &self,
        address: &str,
        certificate: &Certificate<'_>,
        issuer: &Certificate<'_>,
    ) -> Asked<Status> {
        let base = self.list(address, issuer).await?;
        if base.base_number.is_some() {
            return Err("It is a delta, and not a whole list".to_owned());
        }
        base.check_scope(certificate)?;
        let serial = certificate.read.raw_serial();
        let mut is_revoked = base.revoked.contains(serial);
        let mut until = base.next_update;

        match self.delta_of(&base, certificate, issuer).await {
            Ok(None) => {}
            Ok(Some(delta)) => {
                is_revoked =
                    delta.revoked.contains(serial) || (is_revoked && !delta.released.contains(serial));
                until = until.min(delta.next_update);
            }
            // What is known to be revoked must not turn into a fault, for which an older pass may stand in.
            Err(_) if is_revoked => {}
            Err(cause) => return Err(cause),
        }
        if is_revoked {
            return Ok(Status::Revoked(format!("A CRL says that \"{}\" is revoked", certificate.subject())));
        }
        Ok(Status::Good { until: Some(until) })
    }

    /// None where neither the list nor the certificate names one.
    async fn delta_of(
        &self,
        base: &List,
        certificate: &Certificate<'_>,
        issuer: &Certificate<'_>,
    ) -> Asked<Option<Arc<List>>> {
        let addresses = if base.deltas.is_empty() {
            delta_addresses(certificate.read.extensions())?
        } else {
            base.deltas.clone()
        };
        let mut outcome = Ok(None);
        for address in addresses {
            outcome = match self.list(&address, issuer).await {
                Ok(delta) => delta.check_follows(base).map(|()| Some(delta)),
                Err(cause) => Err(format!("Its delta is missing. {cause}")),
            };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn list(&self, address: &str, issuer: &Certificate<'_>) -> Asked<Arc<List>> {
        let ask = async {
            let content = self.download(address, None, limits::CRL_BYTES, limits::CRL_TIME).await?;
            let issuer = issuer.der.to_vec();
            let reading =
                tokio::task::spawn_blocking(move || List::read(&content, &Certificate::read(&issuer)?));
            reading.await.map_err(|_| "Reading it was interrupted")?
        };
        self.client.revocations.crls.get(Fingerprint::of(&(address, issuer.der)), ask).await
    }
}

impl List {
    fn read(der: &[u8], issuer: &Certificate<'_>) -> Asked<Self> {
        let (_, crl) = x509_parser::parse_x509_crl(der).map_err(|_| "It cannot be read as DER")?;
        let is_signed = crl.issuer().as_raw() == issuer.read.subject().as_raw()
            && issuer.has_signed(
                &crl.signature_algorithm,
                crl.tbs_cert_list.as_ref(),
                &crl.signature_value.data,
            );
        if !is_signed {
            return Err("It is not signed by the issuer".to_owned());
        }
        if !issuer.key_usage()?.is_some_and(|usage| usage.value.crl_sign()) {
            return Err("Its issuer lacks the key usage cRLSign".to_owned());
        }
        let next_update = time_of(crl.next_update().ok_or("It has no next update")?);
        check_period(time_of(crl.last_update()), next_update)?;

        let extensions = crl.extensions();
        let is_understood = |extension: &X509Extension<'_>| {
            UNDERSTOOD.iter().any(|id| id.as_bytes() == extension.oid.as_bytes())
        };
        let of_entries = crl.iter_revoked_certificates().flat_map(|entry| entry.extensions());
        if let Some(unknown) = extensions
            .iter()
            .chain(of_entries)
            .find(|extension| extension.critical && !is_understood(extension))
        {
            return Err(format!("It has the unknown critical extension {}", unknown.oid));
        }
        let mut list = Self {
            revoked: HashSet::new(),
            released: HashSet::new(),
            next_update,
            number: value_of(extensions, rfc5280::ID_CE_CRL_NUMBER, Uint::from_der)?,
            base_number: value_of(extensions, rfc5280::ID_CE_DELTA_CRL_INDICATOR, Uint::from_der)?,
            deltas: delta_addresses(extensions)?,
            scope: value_of(
                extensions,
                rfc5280::ID_CE_ISSUING_DISTRIBUTION_POINT,
                IssuingDistributionPoint::from_der,
            )?,
        };
        for entry in crl.iter_revoked_certificates() {
            let is_released =
                entry.reason_code().is_some_and(|(_, reason)| reason == ReasonCode::RemoveFromCRL);
            let serials = if is_released { &mut list.released } else { &mut list.revoked };
            serials.insert(entry.raw_serial().to_vec());
        }
        Ok(list)
    }

    /// Lists come by plain HTTP, so another of the same issuer's may have been put in this one's place.
    fn check_scope(&self, certificate: &Certificate<'_>) -> Asked<()> {
        let Some(scope) = &self.scope else { return Ok(()) };
        let is_for_others = if certificate.read.is_ca() {
            scope.only_contains_user_certs
        } else {
            scope.only_contains_ca_certs
        };
        let is_partial = scope.only_contains_attribute_certs || scope.only_some_reasons.is_some();
        let is_named = match &scope.distribution_point {
            None => true,
            Some(DistributionPointName::FullName(names)) => {
                points_of(certificate)?.iter().flat_map(names_of).any(|name| names.contains(name))
            }
            Some(DistributionPointName::NameRelativeToCRLIssuer(_)) => false,
        };
        if is_for_others || is_partial || !is_named {
            return Err("It does not cover this certificate".to_owned());
        }
        Ok(())
    }

    fn check_follows(&self, base: &Self) -> Asked<()> {
        // Of two numbers in DER, the longer is the greater.
        let order = |number: &Option<Uint>| {
            number.as_ref().map(|number| (number.as_bytes().len(), number.as_bytes().to_vec()))
        };
        let follows = self.base_number.is_some()
            && order(&self.base_number) <= order(&base.number)
            && order(&base.number) <= order(&self.number);
        if !follows || self.scope != base.scope {
            return Err("Its delta goes with another list".to_owned());
        }
        Ok(())
    }
}

impl Answer for List {
    fn end(&self) -> Option<Timestamp> {
        Some(self.next_update)
    }

    fn bytes(&self) -> usize {
        SERIAL_BYTES * (self.revoked.len() + self.released.len())
    }
}

fn points_of(certificate: &Certificate<'_>) -> Asked<Vec<DistributionPoint>> {
    Ok(extension::<CrlDistributionPoints>(certificate.read.extensions())?
        .map(|points| points.value.0)
        .unwrap_or_default())
}

fn delta_addresses(extensions: &[X509Extension<'_>]) -> Asked<Vec<String>> {
    let points = extension::<FreshestCrl>(extensions)?;
    Ok(addresses_among(points.iter().flat_map(|points| &points.value.0).flat_map(names_of)))
}

fn names_of(point: &DistributionPoint) -> &[GeneralName] {
    match &point.distribution_point {
        Some(DistributionPointName::FullName(names)) => names,
        Some(DistributionPointName::NameRelativeToCRLIssuer(_)) | None => &[],
    }
}

fn value_of<'a, T>(
    among: &[X509Extension<'a>],
    id: ObjectIdentifier,
    read: fn(&'a [u8]) -> x509_cert::der::Result<T>,
) -> Asked<Option<T>> {
    let found = among.iter().find(|extension| extension.oid.as_bytes() == id.as_bytes());
    found.map(|found| read(found.value).map_err(|_| format!("Its extension {id} cannot be read"))).transpose()
}
