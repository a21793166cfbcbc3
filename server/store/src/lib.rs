//! All of Countersign's SQL.
//!
//! The compiler checks each query against its description in `.sqlx/`. After you change a query or add
//! a migration, run `cargo xtask sql` and commit what it writes there.
//!
//! A column's alias tells sqlx what Postgres cannot: `"name!"` is never null, `"name?"` may be, and
//! `"name: Type"` is read as that type. An argument with `as` is sent as its own type, unchecked.

mod audit;
mod batch;
mod browse;
mod clock;
mod clusters;
mod connections;
mod discovery;
mod document_updates;
mod documents;
mod events;
mod evidence;
mod fleet;
mod health;
mod heartbeats;
mod image_lists;
mod image_sets;
mod images;
mod indexes;
mod inventory;
mod locks;
mod logins;
mod materials;
mod migrations;
mod namespaces;
mod notices;
mod objects;
mod outbox;
mod outcomes;
mod pace;
mod past_jobs;
mod plans;
mod pool;
mod previews;
mod readiness;
mod receipts;
mod reports;
mod requests;
mod runs;
mod scans;
mod search;
mod secrets;
mod sessions;
mod sightings;
mod signatures;
mod tallies;
mod team_figures;
mod time;
mod tokens;
mod waves;

use std::sync::Arc;

pub use audit::{AuditEntry, AuditedChange, Author, BreakGlassGrant, PastException};
pub use browse::{ClusterReport, ListedWorkload, ModeCount, PastRun, Trouble, WorkloadFilter};
pub use clusters::{Cluster, ClusterId, Contact};
pub use connections::in_time;
pub use discovery::{InventoryReference, Lookup, SurveyedImage, SurveyedSet, SurveyedSignature};
pub use document_updates::{DocumentUpdate, DocumentsVersion};
pub use documents::{DocumentEdit, Revision, RevisionChange, RevisionVersion, StoredDocument};
pub use events::{Event, EventCursor, EventFilter, EventFinding, ListedEvent};
pub use evidence::{Claim, EvidenceKey, Freshness, Kept, StoredEvidence};
pub use fleet::{CaFiles, Changes, FleetRows, Stamp};
pub use health::RegistryTrouble;
pub use heartbeats::ScanVersion;
pub use image_lists::{ImageFilter, ImageGroup, ListedImage};
pub use image_sets::SetMember;
pub use images::{CheckedImage, Recheck, StoredImageResult};
pub use inventory::{InventoryReport, ReportedWorkload, StoredWorkload, WorkloadKey};
pub use locks::StuckLock;
pub use logins::{LoginRequest, Sealed};
pub use materials::StoredMaterial;
pub use namespaces::{FoundNamespace, NamespaceSearch, ReportedNamespace};
pub use notices::{ChannelItem, Notice, NoticeSorting};
pub use objects::{JudgedObject, NativeCount, NativeStatus, ObjectStanding, ScanProblems};
pub use outbox::{ChannelTrouble, Message};
pub use outcomes::{Moment, PolicyOutcome, ScanFinding, State};
pub use pace::EarlierAdoption;
pub use past_jobs::{JobStanding, PastJob, RememberedJob};
pub use plans::{DocumentChanges, PlannedMode, ScanPlan};
use pool::{Pool, Retirement};
pub use previews::StoredPreview;
pub use readiness::{Doubts, OpenResult, Readiness};
pub use receipts::Receipt;
pub use reports::{Adoption, Counts, ExceptionUse, Filter, ImageToSign, OpenFinding, PolicyQuiet};
pub use requests::{NewRequest, RequestAnswer, RequestStatus, StoredRequest};
pub use runs::{ListedRun, Run, Silence};
pub use scans::{LastRun, ScanJob, Scanned};
pub use search::{FoundWorkload, WorkloadSearch};
pub use sessions::{Session, SessionBasis};
pub use sightings::{Family, Folding, SeenImage, Sighting};
pub use signatures::{
    EndingSignature, ImageSigner, SeenSignature, SignatureSearch, SignerKind, SignerName, VerifiedSignature,
};
use sqlx::migrate::MigrateError;
pub use sqlx::postgres::PgConnectOptions;
pub use tokens::{Role, Token, TokenHash};
pub use waves::{Enforcement, Holdup, WaveDenial, WaveState, WaveStatus};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Migration(#[from] MigrateError),
    #[error("the database did not answer")]
    Silent,
    #[error("the pooler allows no transactions; set its pool_mode to transaction or session: {0}")]
    NoTransactions(sqlx::Error),
    /// A statement failed that several callers shared.
    #[error(transparent)]
    Shared(Arc<Error>),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    pool: Pool,
    /// Changes to the fleet queue for one lock. They have connections of their own, so that queries go on.
    change_pool: Pool,
    retirement: Retirement,
    receipts: receipts::ReceiptQueue,
    batches: heartbeats::Batches,
}

impl Store {
    /// Connects and brings the schema up to date. While another session is in the way, such as a replica
    /// that migrates, this fails with an error that [`Error::is_contention`], and can be called again.
    pub async fn open(options: PgConnectOptions) -> Result<Self> {
        let (connection, database) = connections::connect(options).await?;
        migrations::run(connection).await?;
        let retirement = Retirement::default();
        Ok(Self {
            pool: Pool::for_queries(&database, &retirement),
            change_pool: Pool::for_changes(&database, &retirement),
            retirement,
            receipts: receipts::ReceiptQueue::default(),
            batches: heartbeats::Batches::default(),
        })
    }
}

impl Error {
    /// Whether the work failed only because another session held a lock.
    pub fn is_contention(&self) -> bool {
        const LOCK_NOT_AVAILABLE: &str = "55P03";
        self.is_deadlock() || self.has_code(LOCK_NOT_AVAILABLE)
    }

    /// PgBouncer in statement mode says so only when the first transaction begins.
    fn from_first_transaction(error: sqlx::Error) -> Self {
        if error.to_string().contains("statement pooling") {
            Self::NoTransactions(error)
        } else {
            error.into()
        }
    }

    fn is_deadlock(&self) -> bool {
        const DEADLOCK_DETECTED: &str = "40P01";
        self.has_code(DEADLOCK_DETECTED)
    }

    fn has_code(&self, code: &str) -> bool {
        let cause = match self {
            Self::Database(cause)
            | Self::Migration(MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _)) => {
                cause
            }
            Self::Shared(cause) => return cause.has_code(code),
            Self::Migration(_) | Self::Silent | Self::NoTransactions(_) => return false,
        };
        cause.as_database_error().and_then(|cause| cause.code()).is_some_and(|found| found == code)
    }
}
