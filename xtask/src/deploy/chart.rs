//! Installs the chart on a real API server. No kubelet runs, so its pods are started by hand.

use super::image::Container;
use super::stage::{AMS, Stage, WORKERS, conclude, hand_over, items, text};
use crate::cluster::{Daemon, Host};
use crate::process::CommandExt;
use crate::{files, wait};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const ETCD: &str = "--data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 \
    --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380";
const API_SERVER: &str = "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates \
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
    --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=tokens --service-account-issuer=test \
    --service-account-key-file=keys/ca.key --service-account-signing-key-file=keys/ca.key";

struct Kubernetes<'a> {
    stage: &'a Stage<'a>,
    scene: PathBuf,
    _servers: Vec<Daemon>,
}

pub(super) fn check(stage: &Stage) -> Result<()> {
    let kubernetes = Kubernetes::start(stage)?;
    let (scene, data) = (&kubernetes.scene, kubernetes.scene.join("data"));
    fs::create_dir(&data)?;
    kubernetes.install(&data)?;

    let (mut containers, mut pods) = (Vec::new(), Vec::new());
    for (set, hosts) in [("statefulset/heddle-am", AMS), ("deployment/heddle-worker", WORKERS)] {
        let set = kubernetes.get(set)?;
        ensure!(set["spec"]["replicas"] == hosts.len(), "not two replicas in {set:#}");
        let pod = kubernetes.admit(&set["spec"]["template"])?;
        for host in hosts {
            containers.push((host, kubernetes.container(&pod, &host)?));
            pods.push((host, pod["containers"][0].clone()));
        }
    }
    let daemons = containers.into_iter().map(|(host, it)| stage.start(scene, host, it));
    let mut daemons = daemons.collect::<Result<Vec<_>>>()?;
    let outcome = (pods.iter().try_for_each(|(host, container)| probe(stage, host, container)))
        .and_then(|()| stage.run_job(scene, &data))
        .and_then(|()| stage.start_stream(scene, &data))
        .and_then(|()| check_metrics(stage, scene, &pods));
    conclude(outcome, &mut daemons)
}

fn port<'a>(container: &'a Value, name: &Value) -> &'a Value {
    let found = items(&container["ports"]).iter().find(|port| port["name"] == *name);
    found.map_or(&Value::Null, |port| &port["containerPort"])
}

fn probe(stage: &Stage, host: &Host, container: &Value) -> Result<()> {
    ["startupProbe", "livenessProbe", "readinessProbe"].into_iter().try_for_each(|kind| {
        let request = &container[kind]["httpGet"];
        stage.get(host, port(container, &request["port"]), text(&request["path"])).map(drop)
    })
}

/// What the pods serve passes `promtool`, and has every metric that an alert rule names.
fn check_metrics(stage: &Stage, scene: &Path, pods: &[(Host, Value)]) -> Result<()> {
    let scrape = |(host, container): &(Host, Value)| {
        stage.get(host, port(container, &"metrics".into()), "/metrics")
    };
    let rules = fs::read_to_string(stage.project.root.join("deploy/prometheus/alerts.yml"))?;
    let mut unseen: Vec<_> = metric_names(&rules).collect();
    // Some appear only with the stream's first checkpoint, which waits for its plugin to be compiled.
    let seen = wait::up_to(std::time::Duration::from_secs(300), "metrics", || {
        for page in pods.iter().map(scrape) {
            let page = page?;
            unseen.retain(|wanted| metric_names(&page).all(|name| name != *wanted));
        }
        Ok(unseen.is_empty().then_some(()))
    });
    seen.with_context(|| format!("the alert rules name metrics that nothing serves: {unseen:?}"))?;

    let file = scene.join("metrics");
    pods.iter().try_for_each(|pod| {
        files::write(&file, &(scrape(pod)? + "\n"))?;
        Command::new("promtool").args(["check", "metrics"]).stdin(File::open(&file)?).run()
    })
}

fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("heddle_"))
}

impl<'a> Kubernetes<'a> {
    fn start(stage: &'a Stage<'a>) -> Result<Self> {
        let names = [0, 1].map(|number| format!("heddle-am-{number}.heddle-am"));
        let scene = stage.scene("chart", &names)?;
        files::write(&scene.join("tokens"), "token,admin,admin,system:masters\n")?;
        let server = "https://127.0.0.1:6443";
        let authority = "certificates/apiserver.crt";
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "it", "cluster": {"server": server, "certificate-authority": authority}}],
            "users": [{"name": "it", "user": {"token": "token"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "heddle"}}],
            "current-context": "it",
        });
        files::write(&scene.join("kubeconfig"), &config.to_string())?;

        let mut this = Self { stage, scene, _servers: Vec::new() };
        for (program, flags) in [("etcd", ETCD), ("kube-apiserver", API_SERVER)] {
            let command = this.command(&format!("{program} {flags}"));
            this._servers.push(Daemon::start(Host::numbered(program, 0), command, &this.scene)?);
        }
        let mut ask = this.command("kubectl get --raw /readyz");
        wait::until("the API server", || Ok(ask.read().ok()))?;
        Ok(this)
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.stage.project.command(words.next().unwrap_or_default());
        command.args(words).current_dir(&self.scene).env("HOME", &self.scene);
        command.env("KUBECONFIG", self.scene.join("kubeconfig"));
        command
    }

    fn get(&self, object: &str) -> Result<Value> {
        Ok(self.command(&format!("kubectl get {object} --output=json")).read()?.parse()?)
    }

    /// Workers get a claim named `data`, at the path of that folder.
    fn install(&self, data: &Path) -> Result<()> {
        for line in [
            "kubectl create namespace heddle",
            "kubectl label namespace heddle pod-security.kubernetes.io/enforce=restricted",
            "kubectl create serviceaccount default",
        ] {
            self.command(line).read()?;
        }
        let values = json!({"worker": {
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
            "volumeMounts": [{"name": "data", "mountPath": data}],
        }});
        files::write(&self.scene.join("values.json"), &values.to_string())?;
        let chart = self.stage.project.root.join("deploy/helm/heddle");
        self.command("helm lint --strict").arg(&chart).read()?;
        self.command("helm install heddle --values=values.json").arg(&chart).read()?;

        let version = &self.command("helm list --output=json").read()?.parse::<Value>()?[0];
        let release = env!("CARGO_PKG_VERSION");
        ensure!(version["app_version"] == release, "the chart is not for {release}: {version}");
        Ok(())
    }

    /// Makes a pod of a template as its controller would, and gives the spec that the server kept.
    fn admit(&self, template: &Value) -> Result<Value> {
        let create = |spec: &Value| {
            let metadata = json!({"generateName": "pod-"});
            let pod =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
            files::write(&self.scene.join("pod.json"), &pod.to_string())?;
            self.command("kubectl create --filename=pod.json --output=json").read()
        };
        let mut lax = template["spec"].clone();
        lax["securityContext"] = json!({});
        let refusal = create(&lax).err().context("the restricted profile is not enforced")?;
        ensure!(refusal.to_string().contains("violates PodSecurity"), refusal);
        Ok(create(&template["spec"])?.parse::<Value>()?["spec"].take())
    }

    fn container(&self, pod: &Value, host: &Host) -> Result<Container> {
        let (spec, security) = (&pod["containers"][0], &pod["securityContext"]);
        let mut container = Container::default();
        container.arguments = items(&spec["args"]).iter().map(|word| text(word).into()).collect();
        container.run_as(&format!("{}:{}", security["runAsUser"], security["runAsGroup"]));
        for variable in items(&spec["env"]) {
            // The only value that the chart takes from elsewhere is the node's name.
            container.set(text(&variable["name"]), variable["value"].as_str().unwrap_or(host.name));
        }
        for mount in items(&spec["volumeMounts"]) {
            let volume = items(&pod["volumes"]).iter().find(|it| it["name"] == mount["name"]);
            let folder = self.provide(volume.context("a mount has no volume")?, host)?;
            hand_over(&folder, &format!("0:{}", security["fsGroup"]))?;
            container.mount(&folder, text(&mount["mountPath"]), mount["readOnly"] == true);
        }
        Ok(container)
    }

    fn provide(&self, volume: &Value, host: &Host) -> Result<PathBuf> {
        let own = || format!("{}-{}", host.name, text(&volume["name"]));
        let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
        let folder = self.scene.join(claim.map_or_else(own, String::from));
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o775))?;
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let map = self.get(&format!("configmap/{name}"))?;
            for (file, contents) in map["data"].as_object().into_iter().flatten() {
                files::write(&folder.join(file), text(contents))?;
            }
        }
        for item in items(&volume["secret"]["items"]) {
            let file = folder.join(text(&item["path"]));
            fs::copy(self.scene.join("keys").join(text(&item["key"])), &file)?;
            let mode = volume["secret"]["defaultMode"].as_u64().context("a secret has no mode")?;
            fs::set_permissions(&file, fs::Permissions::from_mode(mode.try_into()?))?;
        }
        Ok(folder)
    }
}
