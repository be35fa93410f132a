//! Lines in the Common and Combined Log Formats.

use jiff::Timestamp;

#[derive(Debug, PartialEq)]
pub(crate) struct Request<'a> {
    pub address: &'a str,
    pub time: Timestamp,
    /// Both are empty if the client sent something that is no request.
    pub method: &'a str,
    pub path: &'a str,
    pub status: u16,
    pub referrer: Option<&'a str>,
    pub agent: Option<&'a str>,
}

impl<'a> Request<'a> {
    /// `ADDRESS IDENTITY USER [TIME] "REQUEST" STATUS BYTES`, then perhaps `"REFERRER" "AGENT"`.
    pub(crate) fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.trim_start().split_once(' ')?;
        let (time, mut rest) = rest.split_once('[')?.1.split_once(']')?;
        let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).ok()?;
        let (method, target) = take_quoted(&mut rest)?.split_once(' ').unwrap_or_default();
        let path = target.split([' ', '?']).next()?;
        let status = rest.split_whitespace().next()?.parse().ok()?;
        let [referrer, agent] =
            [(); 2].map(|()| take_quoted(&mut rest).filter(|text| !matches!(*text, "" | "-")));
        Some(Self { address, time, method, path, status, referrer, agent })
    }
}

/// The next text in quotes. Apache writes a quote in it as `\"`.
fn take_quoted<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (_, text) = rest.split_once('"')?;
    let mut is_escaped = false;
    let end = text.bytes().position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    })?;
    *rest = &text[end + 1..];
    Some(&text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_combined_line_may_have_a_zone_a_query_and_escaped_quotes() {
        let line = r#"2001:db8::1 - ada [01/Mar/2026:10:00:00 +0100] "GET /a?b=c HTTP/2.0" 200 5 "-" "x \"y\" \\" 0.2"#;
        let expected = Request {
            address: "2001:db8::1",
            time: "2026-03-01T09:00:00Z".parse().unwrap(),
            method: "GET",
            path: "/a",
            status: 200,
            referrer: None,
            agent: Some(r#"x \"y\" \\"#),
        };
        assert_eq!(Request::parse(line), Some(expected));
    }

    #[test]
    fn a_line_that_is_cut_before_its_status_is_no_request() {
        let line = r#"192.0.2.1 - - [01/Mar/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 5"#;
        assert_eq!(Request::parse(line).unwrap().agent, None);
        for end in 0..line.find("200").unwrap() {
            assert_eq!(Request::parse(&line[..end]), None);
        }
    }
}
