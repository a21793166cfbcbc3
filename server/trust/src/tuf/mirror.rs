//! A TUF repository on a web server.

use reqwest::StatusCode;
use sigstore_tuf::transport::FetchFuture;
use sigstore_tuf::{Error, Repository};

use crate::http::{self, Http};

pub(super) struct Mirror {
    http: Http,
    metadata: String,
    targets: String,
}

impl Mirror {
    pub fn new(http: Http, url: &str, targets: &str) -> Self {
        let metadata = url.trim_end_matches('/').to_owned();
        Self { http, targets: format!("{metadata}/{}", targets.trim_matches('/')), metadata }
    }

    fn fetch(&self, url: String, limit: u64) -> FetchFuture<'_> {
        let fetch = async move {
            let response = http::send(self.http.get(url)).await?;
            // Object stores answer 403 for a file that is not there.
            if matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) {
                return Ok(None);
            }
            http::read(response, limit).await.map(Some)
        };
        Box::pin(async { fetch.await.map_err(|error| Error::transport(error.root_cause().to_string())) })
    }
}

impl Repository for Mirror {
    fn fetch_metadata<'a>(&'a self, name: &'a str, max_length: u64) -> FetchFuture<'a> {
        self.fetch(format!("{}/{name}", self.metadata), max_length)
    }

    fn fetch_target<'a>(&'a self, path: &'a str, max_length: u64) -> FetchFuture<'a> {
        self.fetch(format!("{}/{path}", self.targets), max_length)
    }
}
