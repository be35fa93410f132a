//! Looks each line up in a service, many at a time.

use heddle::{AsyncProcessor, AsyncRecord, Result, Task, http};

heddle::plugin! { async look_up = LookUp }

#[derive(serde::Deserialize)]
struct LookUp {
    url: String,
}

impl AsyncProcessor for LookUp {
    const STREAMS: bool = true;

    fn open(_: &Task) -> Result<Self> {
        heddle::config()
    }

    async fn record(&self, record: &AsyncRecord) -> Result {
        let key: &[u8] = record.value()?;
        if key.is_empty() {
            return Ok(());
        }
        let url = format!("{}/{}", self.url.trim_end_matches('/'), http::escape(key)?);
        let response = http::get(url).send().await?.success()?;
        // The output ends each line itself.
        let body = response.body();
        let body = body.strip_suffix(b"\r\n").or(body.strip_suffix(b"\n")).unwrap_or(body);
        record.emit(key, body);
        Ok(())
    }
}
