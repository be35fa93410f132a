//! A root in S3, or in a store that speaks its protocol.

mod answers;
mod client;
mod download;
mod settings;
mod upload;

pub(crate) use client::Clients;
pub(crate) use download::Download;
pub use settings::S3Settings;
pub(crate) use upload::Upload;
pub use upload::bound_path;

use crate::file::{Contents, Target, changed};
use crate::reach::{Rules, not_granted};
use crate::reserved::refusal;
use crate::{Cancelled, Entry, Label, NewFile, Place, Result, Source, is_hidden, last_name};
use client::{Client, Request, other};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use heddle_proto::plan::split_url;
use heddle_proto::{Code, Failure};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};
use std::sync::Arc;
use upload::{Ticket, abort_uploads};

/// How many requests one call has under way.
const AT_ONCE: usize = 16;
/// An object cannot be added to, so `append` writes it all again.
const APPENDED_BYTES: u64 = 64 << 20;

pub(crate) struct Prefix {
    label: Label,
    rules: Arc<Rules>,
    client: Arc<Client>,
    prefix: String,
    cancelled: Cancelled,
}

/// One key, with what it takes to ask for it.
struct Object {
    label: Label,
    client: Arc<Client>,
    key: Path,
    cancelled: Cancelled,
}

type Work<T> = BoxFuture<'static, object_store::Result<T>>;

fn cannot(label: &Label, verb: &str, path: &str, error: &Error) -> Failure {
    let text = error.to_string();
    // The service's own words, without the XML around them.
    let said = text.split_once("<Message>").and_then(|(_, rest)| rest.split_once("</Message>"));
    let failure = label.cannot(verb, path, said.map_or(&*text, |(message, _)| message));
    let is_refused =
        matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. });
    if is_refused || text.contains("403 Forbidden") {
        failure.fix("check the S3 credentials, and what they allow")
    } else {
        failure.fix("check the bucket's name, its region and the S3 endpoint")
    }
}

/// It holds the size, so that a listed object can be read without asking for it again.
fn version_of(found: &ObjectMeta) -> String {
    format!("{:x}-{}", found.size, found.e_tag.as_deref().unwrap_or_default())
}

fn file(name: &str, size: u64, version: String) -> Entry {
    Entry { name: name.into(), is_folder: false, size, version }
}

fn folder(name: &str) -> Entry {
    Entry { is_folder: true, ..file(name, 0, String::new()) }
}

async fn head(client: &Client, key: &Path) -> object_store::Result<Option<ObjectMeta>> {
    match client.store.head(key).await {
        Err(Error::NotFound { .. }) => Ok(None),
        found => found.map(Some),
    }
}

impl Prefix {
    pub(crate) fn new(
        label: Label,
        rules: Arc<Rules>,
        clients: &Clients,
        cancelled: Cancelled,
    ) -> Result<Self> {
        let parts =
            split_url(&label.name).map_err(|problem| Failure::new(label.code, problem).fatal())?;
        Ok(Self { client: clients.of(parts.0)?, prefix: parts.1.into(), label, rules, cancelled })
    }

    fn key(&self, path: &str) -> Result<Path> {
        let whole = self.label.whole(path);
        if self.rules.reserved.as_ref().is_some_and(|reserved| reserved.holds_url(&whole)) {
            return Err(refusal(&whole));
        } else if !self.rules.grants_url(&whole, false) {
            return Err(not_granted("read", &whole));
        }
        let key = Path::parse(format!("{}/{path}", self.prefix).trim_matches('/'));
        key.map_err(|error| self.label.cannot("use", path, error).fatal())
    }

    /// The key that the path's parts are uploaded to, if it is a ticket's.
    fn bound_key(&self, path: &str) -> Result<Option<Path>> {
        bound_path(path).map(|target| self.key(&target)).transpose()
    }

    fn object(&self, path: &str) -> Result<Object> {
        let label = self.label.of_file(path);
        let (client, cancelled) = (self.client.clone(), self.cancelled.clone());
        Ok(Object { label, client, key: self.key(path)?, cancelled })
    }

    fn run<T: Send + 'static>(&self, verb: &str, path: &str, work: Work<T>) -> Result<T> {
        let answer = Request::start(work).wait(&self.cancelled)?;
        answer.map_err(|error| cannot(&self.label, verb, path, &error))
    }

    /// Each piece of work comes with the path that its failure names.
    fn run_all<T: Send + 'static>(
        &self,
        verb: &str,
        all: Vec<(String, Work<T>)>,
    ) -> Result<Vec<T>> {
        let named = all.into_iter().map(|(path, work)| -> BoxFuture<'static, _> {
            Box::pin(async { work.await.map_err(|error| (path, error)) })
        });
        let answers = stream::iter(Vec::from_iter(named)).buffered(AT_ONCE).try_collect();
        let answers = Request::start(answers).wait(&self.cancelled)?;
        answers.map_err(|(path, error)| cannot(&self.label, verb, &path, &error))
    }

    fn stat(&self, path: &str) -> Result<Work<Option<Entry>>> {
        let name = last_name(path).to_owned();
        if path.is_empty() && !self.rules.grants_url(&self.label.name, false) {
            // The folder of an input that is one object.
            return Ok(Box::pin(async move { Ok(Some(folder(&name))) }));
        }
        let (client, key, is_ticket) =
            (self.client.clone(), self.key(path)?, bound_path(path).is_some());
        Ok(Box::pin(async move {
            if is_ticket {
                let ticket = Ticket::fetch(&client, &key).await?;
                return Ok(ticket.map(|ticket| file(&name, ticket.size, String::new())));
            }
            let is_bucket = key.as_ref().is_empty();
            let found = if is_bucket { Ok(None) } else { head(&client, &key).await };
            if let Ok(Some(found @ ObjectMeta { size: 1.., .. })) = &found {
                return Ok(Some(file(&name, found.size, version_of(found))));
            }
            // Keys that are allowed `in/*` are refused `in`, and some tools mark a folder with an
            // empty object of its name.
            if matches!(found, Ok(_) | Err(Error::PermissionDenied { .. })) {
                let below = (!is_bucket).then(|| format!("{key}/"));
                let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
                let page = client.store.list_paginated(below.as_deref(), options).await?;
                if is_bucket || !page.result.objects.is_empty() || page.page_token.is_some() {
                    return Ok(Some(folder(&name)));
                } else if found.is_err() {
                    return Ok(None);
                }
            }
            Ok(found?.map(|found| file(&name, 0, version_of(&found))))
        }))
    }

    fn entries(&self, path: &str, listed: &ListResult, hidden: bool) -> Result<Vec<Entry>> {
        let key = self.key(path)?;
        let folders = listed.common_prefixes.iter().filter(|it| **it != key);
        let files = listed.objects.iter().filter(|it| it.location != key);
        let mut entries: Vec<_> = (folders.map(|it| folder(last_name(it.as_ref()))))
            .chain(files.map(|it| file(last_name(it.location.as_ref()), it.size, version_of(it))))
            .filter(|entry| hidden || !is_hidden(entry.name.as_bytes()))
            .collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|marker, folder| marker.name == folder.name && marker.size == 0);
        match entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
            Some([both, _]) => {
                let cause = format!("`{}` is both an object and a folder; rename one", both.name);
                Err(self.label.cannot("list", path, cause).fatal())
            }
            _ => Ok(entries),
        }
    }

    /// The objects at and below a path, with the paths that they have in this root.
    fn all_at(&self, path: &str) -> Result<Work<Vec<(String, u64)>>> {
        let whole = self.label.whole(path);
        if self.rules.reserved.as_ref().is_some_and(|it| it.is_at_or_below_url(&whole)) {
            return Err(refusal(&whole));
        }
        let (client, key, start) = (self.client.clone(), self.key(path)?, self.prefix.len());
        Ok(Box::pin(async move {
            let mut found: Vec<_> = client.store.list(Some(&key)).try_collect().await?;
            found.extend(head(&client, &key).await?);
            let path = |key: &Path| key.as_ref()[start..].trim_start_matches('/').to_owned();
            Ok(found.iter().map(|it| (path(&it.location), it.size)).collect())
        }))
    }
}

impl Place for Prefix {
    fn stat_all(&self, paths: &[&str]) -> Result<Vec<Option<Entry>>> {
        let all = paths.iter().map(|&path| Ok((path.to_owned(), self.stat(path)?)));
        self.run_all("read", all.collect::<Result<_>>()?)
    }

    fn list(&self, path: &str, hidden: bool) -> Result<Vec<Entry>> {
        self.list_all(&[path], hidden).map(|mut listed| listed.pop().unwrap_or_default())
    }

    fn list_all(&self, paths: &[&str], hidden: bool) -> Result<Vec<Vec<Entry>>> {
        let all = paths.iter().map(|&path| {
            let (client, key) = (self.client.clone(), self.key(path)?);
            let work: Work<_> =
                Box::pin(async move { client.store.list_with_delimiter(Some(&key)).await });
            Ok((path.to_owned(), work))
        });
        let listed = self.run_all("list", all.collect::<Result<_>>()?)?;
        paths.iter().zip(listed).map(|(path, listed)| self.entries(path, &listed, hidden)).collect()
    }

    fn open(&self, path: &str, version: &str) -> Result<Option<Source>> {
        let object = self.object(path)?;
        if bound_path(path).is_some() {
            return Err(self.label.cannot("read", path, "it is an unfinished upload").fatal());
        }
        let version = if version.is_empty() {
            let (client, key) = (self.client.clone(), object.key.clone());
            let found =
                self.run("read", path, Box::pin(async move { head(&client, &key).await }))?;
            let Some(found) = found else { return Ok(None) };
            version_of(&found)
        } else {
            version.to_owned()
        };
        let parts =
            version.split_once('-').filter(|(_, tag)| tag.bytes().all(|it| it.is_ascii_graphic()));
        let parts = parts.and_then(|(size, tag)| Some((u64::from_str_radix(size, 16).ok()?, tag)));
        let (size, tag) = parts.ok_or_else(|| changed(&object.label.name))?;
        let (label, tag) = (object.label.clone(), (!tag.is_empty()).then(|| tag.to_owned()));
        Ok(Some(Source::new(
            label,
            size,
            version,
            Contents::Object(Download::new(object, size, tag)),
        )))
    }

    fn create(&self, path: &str) -> Result<NewFile> {
        let object = self.object(path)?;
        let label = object.label.clone();
        Ok(NewFile::new(
            label,
            Target::Object(Box::new(Upload::new(object, self.bound_key(path)?))),
        ))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let (client, key, bytes) = (self.client.clone(), self.key(path)?, bytes.to_vec());
        let put = async move { client.store.put(&key, bytes.into()).await.map(drop) };
        self.run("write", path, Box::pin(put))
    }

    fn append(&self, path: &str, bytes: &[u8]) -> Result<()> {
        match self.open(path, "")? {
            Some(old) if old.size() <= APPENDED_BYTES => {
                self.write(path, &[&old.read(0..old.size())?, bytes].concat())
            }
            Some(_) => {
                let message =
                    format!("cannot append to {}: it is over 64 MiB", self.label.whole(path));
                Err(Failure::new(Code::LIMIT, message))
            }
            None => Err(self.label.cannot("append to", path, "it does not exist")),
        }
    }

    fn rename_all(&self, moves: &[(String, String)]) -> Result<()> {
        let all = moves.iter().map(|(source, target)| {
            let (client, from, to) = (self.client.clone(), self.key(source)?, self.key(target)?);
            let bound = self.bound_key(source)?;
            let work: Work<()> = Box::pin(async move {
                match bound {
                    None => client.store.copy(&from, &to).await?,
                    Some(bound) if bound == to => match Ticket::fetch(&client, &from).await? {
                        Some(ticket) => ticket.complete(&client, &to).await?,
                        None => return Err(other("it does not exist")),
                    },
                    Some(bound) => return Err(other(format!("it can only become {bound}"))),
                }
                client.store.delete(&from).await
            });
            Ok((source.clone(), work))
        });
        self.run_all("move", all.collect::<Result<_>>()?).map(drop)
    }

    fn copy(&self, source: &str, target: &str) -> Result<()> {
        let (client, from, to) = (self.client.clone(), self.key(source)?, self.key(target)?);
        self.run("copy", source, Box::pin(async move { client.store.copy(&from, &to).await }))
    }

    fn remove_all(&self, paths: &[String]) -> Result<()> {
        let listings = paths.iter().map(|path| Ok((path.clone(), self.all_at(path)?)));
        let found = self.run_all("remove", listings.collect::<Result<_>>()?)?;
        let removals = found.into_iter().flatten().map(|(path, size)| {
            let (client, key, bound) =
                (self.client.clone(), self.key(&path)?, self.bound_key(&path)?);
            let work: Work<()> = Box::pin(async move {
                if let Some(bound) = bound {
                    let id = Ticket::fetch(&client, &key).await?.map(Ticket::into_id);
                    abort_uploads(&client, &bound, id).await?;
                } else if size == 0 {
                    abort_uploads(&client, &key, None).await?;
                }
                client.store.delete(&key).await
            });
            Ok((path, work))
        });
        self.run_all("remove", removals.collect::<Result<_>>()?).map(drop)
    }
}
