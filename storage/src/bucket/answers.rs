//! Gives each of S3's answers the status that it means, before `object_store` acts on it.
//!
//! S3 may send 200 and then fail. `object_store` would take that for a finished copy or an empty
//! listing, unless the text has one of two words, which it also finds in the key of a success.

use futures::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use reqwest::{Method, StatusCode};

/// Each with another spelling of the same XML.
const ALARMING_WORDS: [(&str, &str); 2] =
    [("InternalError", "&#73;nternalError"), ("SlowDown", "&#83;lowDown")];

#[derive(Debug)]
pub(super) struct Connector;

#[derive(Debug)]
struct Service(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service(ReqwestConnector::default().connect(options)?)))
    }
}

impl HttpService for Service {
    fn call<'service: 'call, 'call>(
        &'service self,
        request: HttpRequest,
    ) -> BoxFuture<'call, Result<HttpResponse, HttpError>> {
        Box::pin(self.exchange(request))
    }
}

impl Service {
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let is_listing = query.any(|pair| pair == "list-type=2");
        let is_copy = request.headers().contains_key("x-amz-copy-source");
        let gives_xml = is_listing || is_copy || request.method() == Method::POST;
        let mut answer = self.0.execute(request).await?;
        match answer.status() {
            // Two writes met, and perhaps neither was made. Only 412 says that the object exists.
            StatusCode::CONFLICT => *answer.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
            status if status == StatusCode::BAD_REQUEST || (status.is_success() && gives_xml) => {
                let (mut head, body) = answer.into_parts();
                let text = String::from_utf8_lossy(&body.bytes().await?).into_owned();
                let (status, text) = judge(status, is_listing, text);
                head.status = status;
                answer = HttpResponse::from_parts(head, text.into());
            }
            _ => {}
        }
        Ok(answer)
    }
}

fn judge(status: StatusCode, is_listing: bool, mut xml: String) -> (StatusCode, String) {
    let is_cut_off = !xml.contains("</") || !xml.trim_end().ends_with('>');
    let status = if xml.contains("<Code>RequestTimeout<") {
        StatusCode::REQUEST_TIMEOUT
    } else if xml.contains("<Code>NoSuchUpload<") {
        StatusCode::NOT_FOUND
    } else if !status.is_success() {
        status
    } else if is_cut_off || xml.trim_end().ends_with("</Error>") {
        StatusCode::INTERNAL_SERVER_ERROR
    } else if is_listing && !xml.contains("<IsTruncated>") && !xml.contains("<ListBucket") {
        xml = "<Message>the answer is no listing of a bucket</Message>".into();
        StatusCode::BAD_REQUEST
    } else if xml.contains("<IsTruncated>true<") && !xml.contains("<NextContinuationToken>") {
        xml = "<Message>the service gives part of a listing, and no token for the rest</Message>"
            .into();
        StatusCode::BAD_REQUEST
    } else {
        xml = ALARMING_WORDS.iter().fold(xml, |xml, (word, spelled)| xml.replace(word, spelled));
        status
    };
    (status, xml)
}

#[cfg(test)]
mod tests;
