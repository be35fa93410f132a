//! Numbers and times as people read them.

/// Such as `1,234,567`.
pub(super) fn count(number: impl Into<i128>) -> String {
    let number = number.into();
    let digits = number.unsigned_abs().to_string();
    let mut text = String::from(if number < 0 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

pub(super) fn duration(ms: u64) -> String {
    let seconds = ms / 1000;
    match seconds {
        0 => format!("{ms} ms"),
        1..60 => format!("{seconds}.{} s", ms % 1000 / 100),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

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
    fn counts_are_grouped_in_threes() {
        assert_eq!([0, 999, 1000, -123_456].map(count), ["0", "999", "1,000", "-123,456"]);
        assert_eq!(count(i64::MIN), "-9,223,372,036,854,775,808");
    }

    #[test]
    fn durations_use_the_units_that_matter() {
        let shown = [999, 59_999, 61_000, 3_720_000].map(duration);
        assert_eq!(shown, ["999 ms", "59.9 s", "1 min 1 s", "1 h 2 min"]);
    }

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
