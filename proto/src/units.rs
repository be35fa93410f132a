//! Sizes and durations as people write them.

use std::time::Duration;

/// Reads `256MiB`, `1.5 GB` or a bare number of bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    const UNITS: [(&str, u64); 10] = [
        ("", 1),
        ("b", 1),
        ("kib", 1 << 10),
        ("mib", 1 << 20),
        ("gib", 1 << 30),
        ("tib", 1 << 40),
        ("kb", 1_000),
        ("mb", 1_000_000),
        ("gb", 1_000_000_000),
        ("tb", 1_000_000_000_000),
    ];
    scaled(text, &UNITS).ok_or_else(|| format!("`{text}` is not a size such as 512MiB or 2GiB"))
}

/// Reads `500ms`, `30s`, `5m`, `2h` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const UNITS: [(&str, u64); 6] = [
        ("ms", 1),
        ("s", 1_000),
        ("m", 60_000),
        ("min", 60_000),
        ("h", 3_600_000),
        ("d", 86_400_000),
    ];
    scaled(text, &UNITS)
        .map(Duration::from_millis)
        .ok_or_else(|| format!("`{text}` is not a duration such as 500ms, 30s or 5m"))
}

fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    let value = number.parse::<f64>().ok()? * *scale as f64;
    (value < 2f64.powi(62)).then_some(value.round() as u64)
}

/// Writes a size in binary units, such as `1.5 MiB` or `256 MiB`.
pub fn format_size(bytes: u64) -> String {
    let step = (bytes.max(1).ilog2() / 10).min(4);
    let value = format!("{:.1}", bytes as f64 / (1u64 << (10 * step)) as f64);
    format!("{} {}", value.trim_end_matches(".0"), ["B", "KiB", "MiB", "GiB", "TiB"][step as usize])
}

/// Such as `1,234,567`.
pub fn format_count(number: impl Into<i128>) -> String {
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

pub fn format_duration(ms: u64) -> String {
    let seconds = ms / 1000;
    match seconds {
        0 => format!("{ms} ms"),
        1..60 => format!("{seconds}.{} s", ms % 1000 / 100),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_grouped_in_threes() {
        assert_eq!([0, 999, 1000, -123_456].map(format_count), ["0", "999", "1,000", "-123,456"]);
        assert_eq!(format_count(i64::MIN), "-9,223,372,036,854,775,808");
    }

    #[test]
    fn durations_use_the_units_that_matter() {
        let shown = [999, 59_999, 61_000, 3_720_000].map(format_duration);
        assert_eq!(shown, ["999 ms", "59.9 s", "1 min 1 s", "1 h 2 min"]);
    }

    #[test]
    fn sizes_and_durations_need_a_known_unit() {
        assert_eq!(parse_size("256MiB"), Ok(256 << 20));
        assert_eq!(parse_size(" 1.5 gb"), Ok(1_500_000_000));
        assert_eq!(parse_size("12"), Ok(12));
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        for bad in ["", "MiB", "-1MiB", "1M", "1e3", "99999999999TiB"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
        assert!(parse_duration("30").is_err());
    }

    #[test]
    fn sizes_print_in_the_largest_whole_unit() {
        let printed = [0, 1023, 1536, 10 << 20, 100 << 30].map(format_size);
        assert_eq!(printed, ["0 B", "1023 B", "1.5 KiB", "10 MiB", "100 GiB"]);
    }
}
