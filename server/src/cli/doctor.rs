//! `countersign doctor`.

use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::doctor_service_client::DoctorServiceClient;
use countersign_proto::v1::{DiagnoseRequest, Diagnosis};

use super::output::{OutputArgs, Tabular};
use super::{Answer, Remote};

pub(super) async fn run(remote: &Remote, output: &OutputArgs) -> anyhow::Result<Answer> {
    let mut client =
        DoctorServiceClient::new(remote.connection()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let advise = |error: anyhow::Error| {
        anyhow::anyhow!(
            "{error}. See that the service runs, and that the config has its address, its CA and an admin's token"
        )
    };
    let checks = remote.call(client.diagnose(DiagnoseRequest {})).await.map_err(advise)?.checks;
    output.list(&checks)?;
    Ok(if checks.iter().any(|check| check.status == "fail") { Answer::No } else { Answer::Yes })
}

impl Tabular for Diagnosis {
    const HEADER: &[&str] = &["STATUS", "AREA", "SUBJECT", "DETAIL"];
    const CSV_HEADER: &[&str] = &["STATUS", "AREA", "SUBJECT", "DETAIL", "FIX"];
    const NONE: &str = "Nothing was checked.";

    fn rows(&self) -> Vec<Vec<String>> {
        let found = [&self.status, &self.area, &self.subject, &self.detail].map(String::clone).into();
        let fix = (!self.fix.is_empty())
            .then(|| [" ", " ", " ", &format!("fix: {}", self.fix)].map(str::to_owned).into());
        [found].into_iter().chain(fix).collect()
    }

    fn records(&self) -> Vec<Vec<String>> {
        vec![[&self.status, &self.area, &self.subject, &self.detail, &self.fix].map(String::clone).into()]
    }
}
