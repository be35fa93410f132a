use crate::connected;
use bytes::Bytes;
use heddle_net::{NetError, Receiver, Sender};
use heddle_proto::limits::FRAME_BYTES;
use std::task::{Context, Waker};

/// The two ends of one direction of a stream.
async fn pipe() -> (Sender, Receiver) {
    let (at_am, at_worker) = connected().await;
    let (mut sender, _) = at_worker.open().await.unwrap();
    sender.send(&()).await.unwrap();
    let (_, mut receiver) = at_am.accept().await.unwrap();
    receiver.recv::<()>().await.unwrap().unwrap();
    (sender, receiver)
}

#[tokio::test]
async fn frames_and_raw_bytes_of_any_size_arrive_in_order() {
    let (mut sender, mut receiver) = pipe().await;
    let sizes = [0, 1, 3, 1199, 4096, 4097, 70_000, 3 << 20, 5];
    let raw = |size: usize| (0..size).map(|index| (index % 251) as u8).collect::<Vec<_>>();
    let writing = async move {
        for size in sizes {
            sender.queue(&"é".repeat(size)).unwrap();
            sender.send_raw(raw(size).into()).await.unwrap();
        }
        (0..10_000u32).for_each(|number| sender.queue(&number).unwrap());
        sender.finish();
    };
    let reading = async {
        for size in sizes {
            assert!(receiver.recv::<String>().await.unwrap().unwrap() == "é".repeat(size));
            let mut buffer = vec![0; size];
            receiver.read_raw(&mut buffer).await.unwrap();
            assert!(buffer == raw(size), "{size}");
        }
        for number in 0..10_000u32 {
            assert_eq!(receiver.recv().await.unwrap(), Some(number));
        }
        assert_eq!(receiver.recv::<u32>().await.unwrap(), None);
    };
    tokio::join!(writing, reading);
}

#[tokio::test]
async fn a_cancelled_receive_loses_nothing() {
    let (mut sender, mut receiver) = pipe().await;
    let message = "x".repeat(5 << 20);
    sender.queue(&message).unwrap();
    let _writing = tokio::spawn(async move { sender.flush().await.map(|()| sender) });
    let mut cancelled = 0;
    let received = loop {
        let polled =
            std::pin::pin!(receiver.recv::<String>()).poll(&mut Context::from_waker(Waker::noop()));
        if let std::task::Poll::Ready(received) = polled {
            break received.unwrap().unwrap();
        }
        cancelled += 1;
        tokio::task::yield_now().await;
    };
    assert!(received == message && cancelled > 1);
}

#[tokio::test]
async fn an_oversized_frame_is_named_at_both_ends_from_its_header_alone() {
    let (mut sender, mut receiver) = pipe().await;
    sender.send_raw(Bytes::from_static(&[0xff; 4])).await.unwrap();
    let expected = "a message of 4294967295 bytes is over the frame limit of 64 MiB";
    assert_eq!(receiver.recv::<String>().await.unwrap_err().to_string(), expected);
    sender.abandoned().await;
    assert_eq!(sender.send(&0u8).await.unwrap_err().to_string(), expected);
}

#[tokio::test]
async fn an_oversized_message_is_not_sent_and_the_stream_goes_on() {
    let (mut sender, mut receiver) = pipe().await;
    let refused = sender.queue(&"x".repeat(FRAME_BYTES));
    assert!(matches!(refused, Err(NetError::FrameTooLarge { .. })));
    sender.send(&"small").await.unwrap();
    assert_eq!(receiver.recv::<String>().await.unwrap().unwrap(), "small");
}

#[tokio::test]
async fn a_message_of_another_shape_is_malformed() {
    let (mut sender, mut receiver) = pipe().await;
    sender.send(&u64::MAX).await.unwrap();
    sender.send(&(1u8, 2u8)).await.unwrap();
    assert!(matches!(receiver.recv::<Vec<u64>>().await, Err(NetError::Malformed { .. })));
    assert!(matches!(receiver.recv::<u8>().await, Err(NetError::Malformed { .. })));
}

#[tokio::test]
async fn a_stream_that_ends_inside_a_frame_is_an_error() {
    let (mut sender, mut receiver) = pipe().await;
    sender.send_raw(Bytes::from_static(&[9, 0, 0, 0, 1])).await.unwrap();
    let _keeps_the_connection = tokio::spawn(sender.finish_and_wait());
    let error = receiver.recv::<String>().await.unwrap_err();
    assert!(error.to_string().ends_with("in the middle of a message"), "{error}");
}
