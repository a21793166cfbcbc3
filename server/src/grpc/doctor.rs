//! The call behind `doctor`.

use countersign_proto::v1::doctor_service_server::DoctorService;
use countersign_proto::v1::{self, DiagnoseRequest, DiagnoseResponse};
use tonic::{Request, Response, Status};

use super::{Api, auth};
use crate::app::doctor::{Diagnosis, Health};

#[tonic::async_trait]
impl DoctorService for Api {
    async fn diagnose(
        &self,
        request: Request<DiagnoseRequest>,
    ) -> Result<Response<DiagnoseResponse>, Status> {
        let principal = auth::principal(&request)?;
        let checks = self.app.diagnose(&principal).await?.into_iter().map(diagnosis).collect();
        Ok(Response::new(DiagnoseResponse { checks }))
    }
}

fn diagnosis(Diagnosis { area, name, health, detail, fix }: Diagnosis) -> v1::Diagnosis {
    let status = match health {
        Health::Ok => "ok",
        Health::Warn => "warn",
        Health::Fail => "fail",
    };
    v1::Diagnosis { area: area.to_owned(), subject: name, status: status.to_owned(), detail, fix }
}
