//! A real node: kubelet, kube-proxy, the scheduler, containerd and crun. It runs only inside [`isolated`].

mod isolation;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};

pub use isolation::isolated;

use crate::{Cluster, Forward, Process, Registry, tools};

/// Pods reach the test's own servers at this address.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
pub const NAME: &str = "node";

/// It is in memory, and goes with the namespaces. It holds mounts, so it is never deleted by hand.
const FOLDER: &str = "/run/node";
const SOCKET: &str = "/run/containerd/containerd.sock";
/// All that a test on the node may use.
const TOOLS: [&str; 19] = [
    "busybox",
    "containerd",
    "cosign",
    "crane",
    "crun",
    "cue",
    "docker-registry",
    "etcd",
    "helm",
    "initdb",
    "ip",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubectl",
    "kubelet",
    "nft",
    "ptp",
];

pub struct Node {
    servers: Vec<Process>,
    /// The registry, at an address that is the same for the node and its Pods.
    pub registry: Forward,
}

impl Node {
    /// `cluster` is from [`Cluster::start_for_node`].
    pub fn start(cluster: &Cluster, registry: &Registry) -> anyhow::Result<Self> {
        ensure!(isolation::is_isolated(), "a node may only be started inside `isolated`");
        fs::create_dir(FOLDER)?;
        isolation::mount(&["-t", "tmpfs", "tmpfs", FOLDER])?;
        isolation::mount(&["--make-shared", FOLDER])?;
        let mut node = Self { servers: Vec::new(), registry: Self::expose(registry.address)? };
        node.start_containerd(&registry.push_sleeper("pause", "v1")?.tagged())?;
        node.start_kubelet(cluster)?;
        let admin = format!("--kubeconfig={}", cluster.kubeconfig("admin").display());
        node.serve("kube-scheduler", &format!("{admin} --leader-elect=false --secure-port=0"), || true)?;
        let proxy = "--proxy-mode=nftables --conntrack-max-per-core=0 --oom-score-adj=0";
        node.serve("kube-proxy", &format!("{admin} --hostname-override={NAME} {proxy}"), || true)?;
        Ok(node)
    }

    /// Lets Pods reach a server on loopback, at the node's address and the same port.
    pub fn expose(server: SocketAddr) -> anyhow::Result<Forward> {
        Forward::start(SocketAddr::from((ADDRESS, server.port())), server)
    }

    /// Gives the kubelet a Pod in a file, which no API server admits.
    pub fn add_static_pod(&self, name: &str, pod: &Value) -> anyhow::Result<()> {
        Ok(fs::write(file(&format!("static/{name}.json")), pod.to_string())?)
    }

    fn start_containerd(&mut self, sandbox_image: &str) -> anyhow::Result<()> {
        let crun = tools::find("crun")?;
        fs::write(
            file("crun"),
            format!("#!/bin/sh\nexec {} --cgroup-manager=disabled \"$@\"\n", crun.display()),
        )?;
        fs::set_permissions(file("crun"), fs::Permissions::from_mode(0o755))?;
        let addresses = json!({
            "type": "host-local", "subnet": "10.244.0.0/24", "dataDir": file("addresses"), "routes": [{"dst": "0.0.0.0/0"}],
        });
        let network =
            json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]});
        fs::create_dir(file("cni"))?;
        fs::write(file("cni/pods.conflist"), network.to_string())?;
        let plugins = folder_of("ptp")?;
        let registry = self.registry.address;
        let config = format!(
            r#"
            version = 2
            root = "{FOLDER}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{sandbox_image}"
            disable_cgroup = true
            disable_apparmor = true
            restrict_oom_score_adj = true
            cni = {{bin_dir = {plugins:?}, conf_dir = "{FOLDER}/cni"}}
            containerd.runtimes.runc = {{runtime_type = "io.containerd.runc.v2", options = {{BinaryName = "{FOLDER}/crun"}}}}
            [plugins."io.containerd.grpc.v1.cri".registry.mirrors."{registry}"]
            endpoint = ["http://{registry}"]
            "#
        );
        fs::write(file("containerd.toml"), config)?;
        self.serve("containerd", "--config=containerd.toml", || Path::new(SOCKET).exists())
    }

    fn start_kubelet(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        fs::create_dir(file("static"))?;
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{SOCKET}"), "address": ADDRESS,
            "staticPodPath": file("static"), "volumePluginDir": file("plugins"), "resolvConf": "",
            // These keep it from the machine's cgroups, swap, firewall and disks.
            "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "oomScoreAdj": 0, "failSwapOn": false,
            "makeIPTablesUtilChains": false, "localStorageCapacityIsolation": false,
            "evictionHard": {"memory.available": "1Mi"},
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
        });
        fs::write(file("kubelet.json"), config.to_string())?;
        let options = format!(
            "--kubeconfig={} --config=kubelet.json --root-dir={FOLDER}/kubelet --cert-dir={FOLDER}/pki \
             --hostname-override={NAME} --node-ip={ADDRESS}",
            cluster.kubeconfig("node").display()
        );
        let is_ready =
            || cluster.kubectl(&["get", "nodes"], "").is_ok_and(|nodes| nodes.stdout.contains(" Ready"));
        self.serve("kubelet", &options, is_ready)
    }

    fn serve(&mut self, tool: &str, options: &str, is_ready: impl Fn() -> bool) -> anyhow::Result<()> {
        let system = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
        let path =
            std::env::join_paths([folder_of("containerd")?, folder_of("nft")?].into_iter().chain(system))?;
        let mut command = Command::new(tools::find(tool)?);
        command.args(options.split(' ')).env_clear().env("PATH", path).current_dir(FOLDER);
        let mut server = Process::start(&mut command, &file(&format!("{tool}.log")))?;
        server.wait_until(is_ready)?;
        self.servers.push(server);
        Ok(())
    }
}

fn file(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

fn folder_of(tool: &str) -> anyhow::Result<PathBuf> {
    Ok(tools::find(tool)?.parent().context("a tool is in no folder")?.to_owned())
}
