//! Reads what the scan has found.

use std::collections::BTreeSet;

use countersign_client::Access;

use super::*;

impl Fleet {
    /// A cluster of the test's own, with controllers, whose shim reports its workloads.
    pub fn join_scanned(&self, name: &str) -> Member {
        Member::on(
            Cluster::start(Controllers::On).unwrap(),
            &self.service,
            name,
            &[&format!("env={name}")],
            &[],
        )
    }

    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        parse(&self.try_cli(&format!("{command} -o json")).stdout)
    }

    pub fn try_cli(&self, command: &str) -> Output {
        self.service.cli(&command.split(' ').collect::<Vec<_>>(), "").unwrap()
    }

    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        POSTGRES.query(&self.database, query).unwrap()
    }

    /// Waits until the inventory has this many workloads, and nothing awaits a scan.
    #[track_caller]
    pub fn await_scan_of(&self, workloads: usize) {
        let progress = "SELECT count(*), count(*) FILTER (WHERE awaits_scan) FROM reporting.workloads";
        eventually("the scan", || self.sql(progress) == format!("{workloads}|0"));
    }

    /// Waits until these workloads, as `CLUSTER/NAME`, are the ones that fail, and nothing awaits a scan.
    #[track_caller]
    pub fn await_failing(&self, expected: &[&str]) {
        let expected: BTreeSet<String> = expected.iter().map(ToString::to_string).collect();
        let is_settled = || self.sql("SELECT count(*) FROM reporting.workloads WHERE awaits_scan") == "0";
        let waited = wait_for("the findings", || {
            (is_settled() && names(&self.json("findings")) == expected).then_some(())
        });
        assert!(
            waited.is_ok(),
            "expected {expected:?}, found:\n{}{}",
            self.cli("findings"),
            self.cli("adoption")
        );
    }

    /// Passes requests on to the web page with the admin's token, which a browser cannot be told to send.
    pub fn signed_in_page(&self) -> StandIn {
        let (address, token) =
            (self.service.http_address, Access::read(&self.service.admin_file()).unwrap().token);
        StandIn::start("http", move |asked| {
            let reply = http::send(
                http::client(None)
                    .unwrap()
                    .get(format!("http://{address}{}", asked.parts.uri))
                    .bearer_auth(&token),
            )
            .unwrap();
            (reply.status, reply.headers, reply.body).into_response()
        })
    }
}

/// `CLUSTER/NAME` of each item of a list.
pub fn names(list: &Value) -> BTreeSet<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| format!("{}/{}", item["cluster"].as_str().unwrap(), item["name"].as_str().unwrap()))
        .collect()
}

impl Member {
    pub fn pods_of(&self, app: &str) -> Vec<Value> {
        self.get(&format!("pods -l app={app}"))["items"].as_array().unwrap().clone()
    }

    /// There is no kubelet, so this says what the app's Pod runs.
    pub fn set_running(&self, app: &str, image: &Image) {
        eventually("a Pod", || !self.pods_of(app).is_empty());
        let id = format!("{}/{}@{}", image.host, image.repository, image.digest);
        let status = json!({"status": {"phase": "Running", "containerStatuses": [{"name": "app", "image": image.tagged(), "imageID": id, "ready": true, "restartCount": 0}]}});
        self.kubectl(&format!(
            "patch pod {} --subresource=status -p {status}",
            self.pods_of(app)[0]["metadata"]["name"].as_str().unwrap()
        ))
        .admitted();
    }
}
