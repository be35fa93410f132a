//! The AM's metrics and readiness. `docs/monitoring.md` lists them.

use crate::am::{Office, Standing};
use crate::engine::now_ms;
use crate::shell::Shell;
use heddle_http::{Exposition, Monitored};
use heddle_proto::Failure;
use heddle_proto::status::{CheckpointState, JobStatus, StreamStatus};
use heddle_proto::tenancy::{TenantName, TenantUsage};

/// Those that have series of their own: the oldest that have not ended.
const MOST_STREAMS: usize = 200;

type OfTenant = fn(&TenantUsage) -> f64;
type OfStream = fn(&JobStatus, &StreamStatus) -> Option<f64>;

const TENANTS: [(&str, &str, OfTenant); 9] = [
    ("slots", "The slots that it holds.", |it| it.slots.into()),
    ("cpu_seconds_total", "The CPU time of its tasks and calls.", |it| it.cpu_ms as f64 / 1e3),
    ("plugin_memory_bytes", "Its plugins' memory.", |it| it.memory_bytes as f64),
    ("input_bytes_total", "What its processors were given.", |it| it.bytes_in as f64),
    ("emitted_bytes_total", "What its processors emitted.", |it| it.bytes_out as f64),
    ("output_bytes_total", "What went to its outputs and topics.", |it| it.output_bytes as f64),
    ("spill_bytes", "Its edge data on workers' disks.", |it| it.spill_bytes as f64),
    ("state_bytes", "Its running tasks' keyed state.", |it| it.state_bytes as f64),
    ("storage_bytes", "Its plugins and side files.", |it| it.storage_bytes as f64),
];

const STREAMS: [(&str, &str, OfStream); 9] = [
    ("checkpoints_total", "Its completed checkpoints.", |_, it| {
        Some(it.completed_checkpoints as f64)
    }),
    ("failed_checkpoints_total", "Its failed checkpoints.", |_, it| {
        Some(it.failed_checkpoints as f64)
    }),
    ("restarts_total", "Its failovers.", |job, _| Some(job.restarts.into())),
    (
        "checkpoint_age_seconds",
        "Since its latest completed checkpoint began, or else since it began to run.",
        |job, it| {
            let began = job.entered_at_ms.get(&job.state).copied().unwrap_or(job.submitted_at_ms);
            Some(
                now_ms().saturating_sub(latest(it).map_or(began, |it| it.started_at_ms)) as f64
                    / 1e3,
            )
        },
    ),
    ("checkpoint_duration_seconds", "How long that one took.", |_, it| {
        Some(latest(it)?.duration_ms? as f64 / 1e3)
    }),
    ("checkpoint_bytes", "All that a restore of it would read.", |_, it| {
        Some(latest(it)?.total_bytes as f64)
    }),
    ("watermark_lag_seconds", "How far its earliest watermark is behind the clock.", |job, _| {
        let earliest = job.vertices.iter().filter_map(|vertex| vertex.metrics.watermark).min()?;
        Some((now_ms() as f64 - earliest as f64) / 1e3)
    }),
    ("input_lag_records", "How far it is behind the ends of its Kafka partitions.", |job, _| {
        let lags = job.vertices.iter().filter_map(|vertex| vertex.input_lag_records);
        lags.reduce(u64::saturating_add).map(|lag| lag as f64)
    }),
    ("standby_lag_checkpoints", "How far its last standby is behind.", |_, it| {
        it.standbys.iter().filter_map(|standby| standby.lag).max().map(|lag| lag as f64)
    }),
];

fn latest(stream: &StreamStatus) -> Option<&heddle_proto::status::CheckpointStatus> {
    stream.checkpoints.iter().rfind(|it| it.state == CheckpointState::Completed)
}

fn owner(tenant: &Option<TenantName>) -> &str {
    tenant.as_deref().unwrap_or("admin")
}

impl Monitored for Office {
    fn readiness(&self, query: Option<&str>) -> Result<&'static str, &'static str> {
        let mut parameters = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        let must_lead = parameters.any(|(name, value)| name == "leader" && value != "false");
        match &*self.standing.borrow() {
            Standing::Starting => Err("starting"),
            Standing::Standby if must_lead => Err("standby"),
            Standing::Standby => Ok("standby"),
            Standing::Leading(shell) if shell.reign.lease.is_held() => Ok("leading"),
            Standing::Leading(_) => Err("waiting for the store"),
        }
    }

    fn expose(&self, metrics: &Exposition) {
        let leads = self.readiness(Some("leader")).is_ok();
        metrics.value(
            "heddle_am_leader",
            "1 while it leads and holds the lease.",
            u8::from(leads).into(),
        );
        if let Some(shell) = self.shell_now() {
            // A failure is the core's panic, which ends the AM.
            let _ = expose_cluster(&shell, metrics).and_then(|()| expose_jobs(&shell, metrics));
        }
    }
}

fn expose_cluster(shell: &Shell, metrics: &Exposition) -> Result<(), Failure> {
    let (events, workers) =
        shell.engine.with_core(|core| (core.events_handled(), core.workers()))?;
    metrics.value(
        "heddle_am_events_total",
        "The events that its dispatcher has handled.",
        events as f64,
    );
    let queues = Vec::from_iter(
        shell.engine.backlogs().enumerate().map(|(lane, inputs)| (lane.to_string(), inputs)),
    );
    let queues = queues.iter().map(|(lane, inputs)| ([&**lane], *inputs as f64));
    metrics.values(
        "heddle_am_queued_inputs",
        "The inputs that a lane has had since it was last empty.",
        ["lane"],
        queues,
    );
    metrics.include(&shell.engine.latency);

    let states = ["serving", "draining", "leaving", "drained"].map(|state| ([state], 0.0));
    let states = states.into_iter().chain(workers.iter().map(|it| ([it.state.name()], 1.0)));
    metrics.values("heddle_workers", "The workers that have joined.", ["state"], states);
    metrics.value(
        "heddle_slots",
        "Their slots.",
        workers.iter().map(|it| f64::from(it.slots)).sum(),
    );
    metrics.value(
        "heddle_busy_slots",
        "Those that run a task.",
        workers.iter().map(|it| f64::from(it.busy_slots)).sum(),
    );

    let usage = shell.usage_of(None)?;
    for (name, help, value) in TENANTS {
        let rows = usage.iter().map(|it| ([owner(&it.tenant)], value(it)));
        metrics.values(&format!("heddle_tenant_{name}"), help, ["tenant"], rows);
    }
    Ok(())
}

fn expose_jobs(shell: &Shell, metrics: &Exposition) -> Result<(), Failure> {
    let live = shell.jobs.unfinished().into_iter();
    let mut jobs: Vec<_> =
        shell.engine.with_core(|core| live.filter_map(|job| core.status(job)).collect())?;
    jobs.sort_by_key(|job| (job.submitted_at_ms, job.id));
    let states = jobs.iter().map(|job| ([owner(&job.tenant), job.state.name()], 1.0));
    metrics.values("heddle_jobs", "The jobs that have not ended.", ["tenant", "state"], states);
    let waiting =
        jobs.iter().map(|job| ([owner(&job.tenant)], u8::from(job.waiting_for.is_some()).into()));
    metrics.values(
        "heddle_waiting_jobs",
        "Those that wait for slots or the like.",
        ["tenant"],
        waiting,
    );
    let ended = shell.jobs.endings();
    let ended =
        ended.iter().map(|((tenant, state), count)| ([owner(tenant), state.name()], *count as f64));
    metrics.values(
        "heddle_ended_jobs_total",
        "The jobs that have ended under this AM.",
        ["tenant", "state"],
        ended,
    );

    let streams = jobs.iter().filter(|job| job.state != heddle_proto::status::State::Suspended);
    let streams = streams.filter_map(|job| Some((job.id.to_string(), job, job.stream.as_ref()?)));
    let streams = Vec::from_iter(streams.take(MOST_STREAMS));
    for (name, help, value) in STREAMS {
        let rows = streams.iter().filter_map(|(id, job, stream)| {
            Some(([owner(&job.tenant), id, &job.name], value(job, stream)?))
        });
        metrics.values(
            &format!("heddle_stream_{name}"),
            help,
            ["tenant", "job_id", "job_name"],
            rows,
        );
    }
    Ok(())
}
