//! Has Compose read its file, and runs the containers that it describes.

use super::image::Container;
use super::stage::{AMS, Stage, WORKERS, conclude, hand_over, items, text};
use crate::process::CommandExt;
use anyhow::Result;
use serde_json::Value;
use std::fs;

/// Not the image's own.
const USER: &str = "1234:1234";

pub(super) fn check(stage: &Stage) -> Result<()> {
    let scene = stage.scene("compose", &["am".into()])?;
    fs::copy(stage.project.root.join("deploy/compose/compose.yaml"), scene.join("compose.yaml"))?;
    for folder in ["store", "data"] {
        fs::create_dir(scene.join(folder))?;
    }
    hand_over(&scene, USER)?;
    let mut compose = stage.project.command("docker-compose");
    compose.current_dir(&scene).env("PWD", &scene).env("HEDDLE_USER", USER);
    let file: Value = compose.args(["config", "--format", "json"]).read()?.parse()?;

    let mut daemons = Vec::new();
    for (service, host) in [("am", AMS[0]), ("worker", WORKERS[0]), ("worker", WORKERS[1])] {
        daemons.push(stage.start(&scene, host, container(&file, &file["services"][service]))?);
    }
    conclude(stage.run_job(&scene, &scene.join("data")), &mut daemons)
}

fn container(file: &Value, service: &Value) -> Container {
    let mut container = Container::default();
    container.arguments = items(&service["command"]).iter().map(|word| text(word).into()).collect();
    container.run_as(text(&service["user"]));
    for (variable, value) in service["environment"].as_object().into_iter().flatten() {
        container.set(variable, text(value));
    }
    // The others are anonymous, and start as the image's own folder.
    for volume in items(&service["volumes"]).iter().filter(|volume| volume["type"] == "bind") {
        container.mount(text(&volume["source"]).as_ref(), text(&volume["target"]), false);
    }
    for secret in items(&service["secrets"]) {
        let source = &file["secrets"][text(&secret["source"])]["file"];
        container.mount(text(source).as_ref(), text(&secret["target"]), true);
    }
    container
}
