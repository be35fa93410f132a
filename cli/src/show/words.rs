//! Numbers and times as people read them.

pub(super) use heddle_proto::units::{format_count as count, format_duration as duration};

/// Exactly, as a job file or a flag would give it.
pub(crate) fn setting_ms(ms: u64) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000)];
    let fitting = units.into_iter().find(|&(_, size)| ms >= size && ms.is_multiple_of(size));
    let (unit, size) = fitting.unwrap_or(("ms", 1));
    format!("{}{unit}", ms / size)
}

/// In UTC, with this many digits after the seconds.
pub(super) fn time(at_ms: u64, digits: usize) -> String {
    let time = i64::try_from(at_ms).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    time.map_or("-".into(), |time| format!("{time:.digits$}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_never_rounded() {
        let shown = [0, 1_500, 90_000, 300_000, 172_800_000].map(setting_ms);
        assert_eq!(shown, ["0ms", "1500ms", "90s", "5m", "2d"]);
    }

    #[test]
    fn a_time_out_of_range_is_left_out() {
        assert_eq!(time(1_500, 3), "1970-01-01T00:00:01.500Z");
        assert_eq!(time(u64::MAX, 0), "-");
    }
}
