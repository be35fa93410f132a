use super::Priority::{Background, Control, Ordinary};
use super::*;
use futures::FutureExt;
use std::pin::pin;
use tokio::sync::oneshot;

type Box = Mailbox<Mail, &'static str>;

#[derive(Debug)]
enum Mail {
    Note(&'static str),
    Repost,
    Pause,
    Reply(oneshot::Sender<()>),
}

/// Records what runs, and finishes after some turns of input.
struct Recorder {
    seen: Vec<&'static str>,
    inputs_left: u32,
}

impl Task for Recorder {
    type Mail = Mail;
    type Error = &'static str;

    async fn input(&mut self, mailbox: &mut Box) -> Result<(), &'static str> {
        self.seen.push("input");
        self.inputs_left -= 1;
        if self.inputs_left == 0 {
            mailbox.postbox().finish();
        }
        Ok(())
    }

    async fn mail(&mut self, mail: Mail, mailbox: &mut Box) -> Result<(), &'static str> {
        match mail {
            Mail::Note(note) => self.seen.push(note),
            Mail::Repost => {
                self.seen.push("repost");
                mailbox.postbox().post(Control, Mail::Repost).unwrap();
            }
            Mail::Pause => mailbox.postbox().pause(),
            Mail::Reply(reply) => reply.send(()).unwrap(),
        }
        Ok(())
    }
}

fn setup(inputs_left: u32) -> (Box, Postbox<Mail, &'static str>, Recorder) {
    let mailbox = Box::default();
    let postbox = mailbox.postbox().clone();
    (mailbox, postbox, Recorder { seen: Vec::new(), inputs_left })
}

fn post_reply(postbox: &Postbox<Mail, &'static str>) -> oneshot::Receiver<()> {
    let (reply, waiter) = oneshot::channel();
    postbox.post(Ordinary, Mail::Reply(reply)).unwrap();
    waiter
}

#[tokio::test]
async fn mail_runs_by_priority_then_in_order_and_its_wait_is_measured() {
    let (mut mailbox, postbox, mut task) = setup(1);
    for (priority, note) in [(Background, "idle"), (Ordinary, "a"), (Ordinary, "b"), (Control, "!")]
    {
        postbox.post(priority, Mail::Note(note)).unwrap();
    }
    assert_eq!(mailbox.run(&mut task).await, Ok(Exit::Finished));
    assert_eq!(task.seen, ["!", "a", "b", "idle", "input"]);
    let latency = mailbox.latency();
    assert!(latency.mails == 4 && !latency.longest.is_zero() && latency.longest <= latency.total);
}

#[tokio::test]
async fn mail_that_reposts_itself_cannot_starve_input() {
    let (mut mailbox, postbox, mut task) = setup(2);
    postbox.post(Ordinary, Mail::Repost).unwrap();
    mailbox.run(&mut task).await.unwrap();
    assert_eq!(task.seen, ["repost", "input", "repost", "input"]);
}

#[tokio::test]
async fn suspended_input_waits_for_its_own_handle_while_mail_runs() {
    let (mut mailbox, postbox, mut task) = setup(1);
    let (old, current) = (mailbox.suspend_input(), mailbox.suspend_input());
    {
        let mut running = pin!(mailbox.run(&mut task));
        old.resume();
        postbox.post(Ordinary, Mail::Note("mail")).unwrap();
        assert_eq!(running.as_mut().now_or_never(), None);
        current.resume();
        current.resume();
        assert_eq!(running.await, Ok(Exit::Finished));
    }
    drop(mailbox);
    current.resume();
    assert_eq!(task.seen, ["mail", "input"]);
}

#[tokio::test]
async fn input_that_is_not_ready_resumes_when_its_source_wakes() {
    let (mut mailbox, _, mut task) = setup(1);
    let (sender, mut source) = oneshot::channel::<()>();
    assert!(mailbox.poll_input(|context| source.poll_unpin(context)).is_none());
    let mut running = pin!(mailbox.run(&mut task));
    assert_eq!(running.as_mut().now_or_never(), None);
    sender.send(()).unwrap();
    assert_eq!(running.await, Ok(Exit::Finished));
}

#[tokio::test]
async fn a_control_change_from_another_thread_wakes_the_loop_and_overtakes_mail() {
    let (mut mailbox, postbox, mut task) = setup(1);
    mailbox.suspend_input();
    {
        let mut running = pin!(mailbox.run(&mut task));
        assert_eq!(running.as_mut().now_or_never(), None);
        let other = postbox.clone();
        std::thread::spawn(move || other.pause());
        assert_eq!(running.await, Ok(Exit::Paused));
    }
    postbox.post(Control, Mail::Note("overtaken")).unwrap();
    postbox.finish();
    assert_eq!(mailbox.run(&mut task).await, Ok(Exit::Finished));
    assert!(task.seen.is_empty());
}

#[tokio::test]
async fn an_error_from_another_thread_is_raised_in_the_task_and_cancels_mail() {
    let (mut mailbox, postbox, mut task) = setup(1);
    let waiter = post_reply(&postbox);
    std::thread::spawn(move || ["first", "second"].map(|error| postbox.fail(error)))
        .join()
        .unwrap();
    assert_eq!(mailbox.run(&mut task).await, Err("first"));
    assert!(waiter.await.is_err() && task.seen.is_empty());
}

#[tokio::test]
async fn draining_refuses_new_mail_and_runs_what_was_queued() {
    let (mut mailbox, postbox, mut task) = setup(1);
    let waiter = post_reply(&postbox);
    mailbox.drain(&mut task).await.unwrap();
    assert!(waiter.await.is_ok());
    assert!(postbox.post(Control, Mail::Note("late")).is_err());
}

#[tokio::test]
async fn closing_cancels_leftover_mail_and_later_signals_are_harmless() {
    let (mailbox, postbox, _) = setup(1);
    let waiter = post_reply(&postbox);
    drop(mailbox);
    assert!(waiter.await.is_err());
    postbox.finish();
    postbox.fail("late");
    assert!(postbox.post(Ordinary, Mail::Pause).is_err());
}

#[tokio::test]
async fn a_task_that_yields_gets_the_mail_it_waits_for() {
    let (mut mailbox, postbox, mut task) = setup(1);
    std::thread::spawn(move || postbox.post(Ordinary, Mail::Note("result")));
    mailbox.yield_to_mail(&mut task).await.unwrap();
    assert_eq!(task.seen, ["result"]);
}

#[tokio::test]
async fn a_paused_loop_carries_on_with_no_mail_lost() {
    let (mut mailbox, postbox, mut task) = setup(1);
    for mail in [Mail::Note("before"), Mail::Pause, Mail::Note("after")] {
        postbox.post(Ordinary, mail).unwrap();
    }
    assert_eq!(mailbox.run(&mut task).await, Ok(Exit::Paused));
    assert_eq!(task.seen, ["before"]);
    assert_eq!(mailbox.run(&mut task).await, Ok(Exit::Finished));
    assert_eq!(task.seen, ["before", "after", "input"]);
}
