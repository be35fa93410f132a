use crate::S3Settings;
use crate::bucket::client::RUNTIME;
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

const FAILED: &str = "<Error><Code>ServiceUnavailable</Code><Message>later</Message></Error>";
const COPIED: &str = "<CopyObjectResult><ETag>a</ETag></CopyObjectResult>";

/// A service that gives these answers in turn, and the requests that it has had.
fn scripted(answers: &[(u16, &str)], retries: usize) -> (AmazonS3, Receiver<String>) {
    let (listener, (note, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = format!("http://{}", listener.local_addr().unwrap());
    let answers = Vec::from_iter(answers.iter().map(|(status, body)| {
        let length = body.len();
        format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\netag: a\r\ncontent-length: {length}\r\n\r\n{body}"
        )
    }));
    std::thread::spawn(move || {
        for answer in answers {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|it| it.strip_prefix("content-length: "));
            stream.read_exact(&mut vec![0; length.map_or(0, |it| it.parse().unwrap())]).unwrap();
            _ = note.send(head[0].clone());
            stream.get_mut().write_all(answer.as_bytes()).unwrap();
        }
    });
    let settings = S3Settings::from_variables(|name| match name {
        "AWS_ENDPOINT_URL" => Some(address.clone()),
        "AWS_ACCESS_KEY_ID" | "AWS_SECRET_ACCESS_KEY" => Some("test".into()),
        _ => None,
    });
    let settings = settings.unwrap();
    (settings.connect("bucket", settings.options(), retries).unwrap(), requests)
}

fn page(key: &str, more: &str) -> String {
    format!(
        "<ListBucketResult><Contents><Key>{key}</Key><Size>1</Size><LastModified>\
         2026-03-01T00:00:00Z</LastModified></Contents>{more}</ListBucketResult>"
    )
}

fn list(answers: &[(u16, &str)]) -> Result<Vec<String>, String> {
    let listed = RUNTIME.block_on(scripted(answers, 3).0.list_with_delimiter(None));
    Ok(listed
        .map_err(|it| it.to_string())?
        .objects
        .iter()
        .map(|it| it.location.to_string())
        .collect())
}

#[test]
fn a_copy_that_fails_after_its_200_is_made_again() {
    let (store, requests) = scripted(&[(200, FAILED), (200, " \n "), (200, COPIED)], 3);
    RUNTIME.block_on(store.copy(&"a".into(), &"b".into())).unwrap();
    assert_eq!(requests.try_iter().count(), 3);
}

#[test]
fn a_key_that_spells_an_error_is_none() {
    let key = Path::from("cause=InternalError/SlowDown");
    let completed = format!(
        "<CompleteMultipartUploadResult><Key>{key}</Key><ETag>a</ETag></CompleteMultipartUploadResult>"
    );
    let deleted = format!("<DeleteResult><Deleted><Key>{key}</Key></Deleted></DeleteResult>");
    let (store, _) = scripted(&[(200, &completed), (200, &deleted)], 0);
    let parts = vec![PartId { content_id: "a".into() }];
    RUNTIME.block_on(store.complete_multipart(&key, &"id".into(), parts)).unwrap();
    RUNTIME.block_on(store.delete(&key)).unwrap();
    assert_eq!(list(&[(200, &page(key.as_ref(), ""))]).unwrap(), [key.as_ref()]);
}

#[test]
fn a_listing_is_whole_or_fails() {
    let truncated = "<IsTruncated>true</IsTruncated>";
    let first = page("a", &format!("{truncated}<NextContinuationToken>t</NextContinuationToken>"));
    assert_eq!(list(&[(200, &first), (200, FAILED), (200, &page("b", ""))]).unwrap(), ["a", "b"]);
    assert!(list(&[(200, &page("a", truncated))]).unwrap_err().contains("no token for the rest"));
    assert!(list(&[(200, "<html><p>Sign in</p></html>")]).unwrap_err().contains("no listing"));
}

#[test]
fn only_412_says_that_an_object_exists() {
    let conflict = "<Error><Code>ConditionalRequestConflict</Code></Error>";
    let ((store, _), key) = (scripted(&[(409, conflict), (412, "")], 0), Path::from("a"));
    let create = || RUNTIME.block_on(store.put_opts(&key, "x".into(), PutMode::Create.into()));
    assert!(matches!(create(), Err(Error::Generic { .. })));
    assert!(matches!(create(), Err(Error::AlreadyExists { .. })));
}

#[test]
fn a_request_that_s3_gave_up_waiting_for_is_sent_again() {
    let (store, requests) =
        scripted(&[(400, "<Error><Code>RequestTimeout</Code></Error>"), (200, "")], 1);
    RUNTIME.block_on(store.put(&"a".into(), "x".into())).unwrap();
    assert_eq!(requests.try_iter().count(), 2);
}
