//! A Kubernetes control plane. Unless a test adds a node, Pods stay Pending.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_support::files::write_private;
use countersign_support::pki::Identity;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::{self, Reply};
use crate::{Output, Process, SHIM_USER, free_address, node, run, scratch_dir, tools};

const CONTROLLERS: &str = "deployment,replicaset,job,cronjob,statefulset,daemonset,replicationcontroller,\
    serviceaccount,namespace,garbagecollector,clusterrole-aggregation";

const NODE_CONTROLLERS: &str = "endpointslice,nodelifecycle,disruption,root-ca-cert-publisher";
/// Pods reach the API server at the first address of the Services' range.
const SERVICE_ADDRESS: &str = "10.96.0.1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Controllers {
    On,
    /// With those that a node and its Services need, too.
    ForNode,
    Off,
}

/// Its users are `admin`, `node`, and `shim`, the chart's service account, which has no rights until a role is bound.
pub struct Cluster {
    servers: Vec<Process>,
    address: SocketAddr,
    token: String,
    client: Client,
    folder: TempDir,
}

impl Cluster {
    pub fn start(controllers: Controllers) -> anyhow::Result<Self> {
        Self::start_with(controllers, "")
    }

    /// One that passes `traceparent` on to webhooks. Nothing receives its own spans.
    pub fn start_tracing() -> anyhow::Result<Self> {
        Self::start_with(Controllers::Off, " --tracing-config-file=tracing.json")
    }

    /// One that a [`Node`](crate::node::Node) can join.
    pub fn start_for_node() -> anyhow::Result<Self> {
        let options = format!(
            " --bind-address=0.0.0.0 --advertise-address={} --endpoint-reconciler-type=lease \
             --kubelet-preferred-address-types=InternalIP --authorization-mode=Node",
            node::ADDRESS
        );
        Self::start_with(Controllers::ForNode, &options)
    }

    fn start_with(controllers: Controllers, more_options: &str) -> anyhow::Result<Self> {
        let ca = Identity::new_ca("Testbed cluster CA")?;
        let mut cluster = Self {
            servers: Vec::new(),
            address: free_address()?,
            token: format!("{:032x}", rand::random::<u128>()),
            client: http::client(Some(&ca.certificate))?,
            folder: scratch_dir("cluster")?,
        };
        cluster.write_credentials(&ca)?;
        let etcd = cluster.start_etcd()?;
        cluster.start_api_server(&etcd, more_options)?;
        cluster.allow_pods_in("default")?;
        if controllers != Controllers::Off {
            let options = "--kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0";
            let mut options =
                format!("{options} --use-service-account-credentials --controllers={CONTROLLERS}");
            if controllers == Controllers::ForNode {
                options += &format!(",{NODE_CONTROLLERS} --root-ca-file=ca.crt");
            }
            cluster.serve("kube-controller-manager", &options, |cluster| {
                cluster.answers("/api/v1/namespaces/kube-public/serviceaccounts/default")
            })?;
        }
        Ok(cluster)
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.folder.path().join(format!("{user}.kubeconfig"))
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> anyhow::Result<Output> {
        let mut command = Command::new(tools::find("kubectl")?);
        command.env("HOME", self.folder.path()).env("KUBECONFIG", self.kubeconfig("admin"));
        run(command.args(arguments), input)
    }

    /// As `admin`, and not sent yet.
    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("https://{}{path}", self.address)).bearer_auth(&self.token)
    }

    /// One request as `admin`, for where starting kubectl would take too long.
    pub fn api(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<Reply> {
        let request = self.request(method, path);
        http::send(match body {
            Some(body) => request.json(body),
            None => request,
        })
    }

    /// Makes the namespace if need be, and the service account that its Pods must have.
    pub fn allow_pods_in(&self, namespace: &str) -> anyhow::Result<()> {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        for (path, name) in [("/api/v1/namespaces", namespace), (&accounts, "default")] {
            let reply = self.api(Method::POST, path, Some(&json!({"metadata": {"name": name}})))?;
            anyhow::ensure!(
                matches!(reply.status.as_u16(), 201 | 409),
                "cannot make {name}: {}",
                reply.text()
            );
        }
        Ok(())
    }

    pub fn audit_log(&self) -> anyhow::Result<Vec<Value>> {
        let log = fs::read_to_string(self.folder.path().join("audit.log"))?;
        Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    fn write_credentials(&self, ca: &Identity) -> anyhow::Result<()> {
        let write =
            |name: &str, content: &str| write_private(&self.folder.path().join(name), content.as_bytes());
        let serving = ca.issue(
            vec!["127.0.0.1".to_owned(), SERVICE_ADDRESS.to_owned()],
            Duration::from_secs(30 * 24 * 3600),
        )?;
        write("server.crt", &serving.certificate)?;
        write("server.key", &serving.key)?;
        let shim_token = format!("{:032x}", rand::random::<u128>());
        let node_token = format!("{:032x}", rand::random::<u128>());
        let users = [
            format!("{},admin,1,system:masters\n", self.token),
            format!("{shim_token},{SHIM_USER},2\n"),
            format!("{node_token},system:node:{},3,system:nodes\n", node::NAME),
        ];
        write("tokens.csv", &users.concat())?;
        write("ca.crt", &ca.certificate)?;
        let server = json!({
            "server": format!("https://{}", self.address),
            "certificate-authority-data": BASE64_STANDARD.encode(&ca.certificate),
        });
        for (user, token) in [("admin", &self.token), ("shim", &shim_token), ("node", &node_token)] {
            let kubeconfig = json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "testbed",
                "clusters": [{"name": "testbed", "cluster": server}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
            });
            write(&format!("{user}.kubeconfig"), &kubeconfig.to_string())?;
        }
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch"]}],
        });
        let tracing = json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "TracingConfiguration", "endpoint": free_address()?});
        write("tracing.json", &tracing.to_string())?;
        Ok(write("audit.json", &audit.to_string())?)
    }

    fn start_etcd(&mut self) -> anyhow::Result<String> {
        let (url, peer) = (format!("http://{}", free_address()?), format!("http://{}", free_address()?));
        let options = format!(
            "--data-dir=etcd --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} --unsafe-no-fsync"
        );
        self.serve("etcd", &options, |_| http::page(&format!("{url}/health")).is_some())?;
        Ok(url)
    }

    fn start_api_server(&mut self, etcd: &str, more_options: &str) -> anyhow::Result<()> {
        let options = format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={} --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --tls-cert-file=server.crt --tls-private-key-file=server.key \
             --authorization-mode=RBAC --token-auth-file=tokens.csv --service-account-key-file=server.crt \
             --service-account-signing-key-file=server.key --service-account-issuer=https://testbed.invalid \
             --service-cluster-ip-range=10.96.0.0/24 --audit-policy-file=audit.json --audit-log-path=audit.log \
             --feature-gates=ImageVolume=true{more_options}",
            self.address.port()
        );
        self.serve("kube-apiserver", &options, |cluster| {
            cluster.answers("/readyz") && cluster.answers("/api/v1/namespaces/default")
        })
    }

    fn serve(&mut self, tool: &str, options: &str, is_ready: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let mut command = Command::new(tools::find(tool)?);
        command.args(options.split(' ')).env_clear().current_dir(self.folder.path());
        let mut server = Process::start(&mut command, &self.folder.path().join(format!("{tool}.log")))?;
        server.wait_until(|| is_ready(self))?;
        self.servers.push(server);
        Ok(())
    }

    fn answers(&self, path: &str) -> bool {
        self.api(Method::GET, path, None).is_ok_and(|reply| reply.status.is_success())
    }
}
