import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** Nexmark's queries. Each filters and narrows its records before it exchanges them. */
class FlinkNexmark {
  static final Duration WINDOW = Duration.ofSeconds(10);
  static final Duration SLIDE = Duration.ofSeconds(2);
  static final Set<String> STATES = Set.of("OR", "ID", "CA");

  static DataStream<String> q1(DataStream<String> bids) {
    return bids.map(new Parser()).map(
        bid -> bid.auction + "\t" + bid.bidder + "\t" + bid.price * 908 / 1000 + "\t" + bid.ts);
  }

  static DataStream<String> q3(DataStream<String> persons, DataStream<String> auctions) {
    var locals = persons.map(new Parser("name", "city", "state"))
        .filter(person -> STATES.contains(person.state))
        .map(person -> Tuple2.of(person.id, person.name + "\t" + person.city + "\t" + person.state),
            Types.<Tuple2<Long, String>>TUPLE(Types.LONG, Types.STRING));
    var wanted = auctions.map(new Parser())
        .filter(auction -> auction.category == 10)
        .map(auction -> Tuple2.of(auction.seller, auction.id),
            Types.<Tuple2<Long, Long>>TUPLE(Types.LONG, Types.LONG));
    return locals.keyBy(person -> person.f0, Types.LONG)
        .connect(wanted.keyBy(auction -> auction.f0, Types.LONG))
        .process(new Suggest());
  }

  static DataStream<String> q5(DataStream<String> bids) {
    var leaders = Types.<Tuple2<Long, List<Long>>>TUPLE(Types.LONG, Types.LIST(Types.LONG));
    return timed(bids.map(new Parser()))
        .map(bid -> bid.auction, Types.LONG)
        .keyBy(auction -> auction, Types.LONG)
        .window(SlidingEventTimeWindows.of(WINDOW, SLIDE))
        .aggregate(new Count(), new CountOfWindow())
        .keyBy(count -> count.f0, Types.LONG)
        .window(TumblingEventTimeWindows.of(SLIDE))
        .aggregate(new Leaders(), new LeaderLines(), leaders, Types.STRING);
  }

  /** A union and an aggregate, since a window join would keep every record. An auction has no name. */
  static DataStream<String> q8(DataStream<String> persons, DataStream<String> auctions) {
    var idAndName = Types.<Tuple2<Long, String>>TUPLE(Types.LONG, Types.STRING);
    return timed(persons.map(new Parser("name")))
        .map(person -> Tuple2.of(person.id, person.name), idAndName)
        .union(timed(auctions.map(new Parser()))
            .map(auction -> Tuple2.of(auction.seller, (String) null), idAndName))
        .keyBy(event -> event.f0, Types.LONG)
        .window(TumblingEventTimeWindows.of(WINDOW))
        .aggregate(new Seen(), new SellerLine());
  }

  static DataStream<Event> timed(DataStream<Event> events) {
    WatermarkStrategy<Event> disorder =
        WatermarkStrategy.forBoundedOutOfOrderness(Duration.ofSeconds(1));
    return events.assignTimestampsAndWatermarks(disorder.withTimestampAssigner((it, none) -> it.ts));
  }

  /** A person, an auction or a bid. It is only passed along a chain, and so is never copied. */
  public static class Event {
    public long id, ts, seller, category, auction, bidder, price;
    public String name, city, state;
  }

  /** Fills one event that it reuses. Jackson decodes only the values that are asked for. */
  static class Parser implements MapFunction<String, Event> {
    static final JsonFactory FACTORY = new JsonFactory();
    final boolean readsName, readsCity, readsState;
    transient Event event;

    Parser(String... texts) {
      readsName = List.of(texts).contains("name");
      readsCity = List.of(texts).contains("city");
      readsState = List.of(texts).contains("state");
    }

    public Event map(String line) throws IOException {
      if (event == null) event = new Event();
      try (JsonParser json = FACTORY.createParser(line)) {
        if (json.nextToken() != JsonToken.START_OBJECT) throw new IllegalArgumentException(line);
        for (String name = json.nextFieldName(); name != null; name = json.nextFieldName()) {
          json.nextToken();
          switch (name) {
            case "id" -> event.id = json.getLongValue();
            case "ts" -> event.ts = json.getLongValue();
            case "seller" -> event.seller = json.getLongValue();
            case "category" -> event.category = json.getLongValue();
            case "auction" -> event.auction = json.getLongValue();
            case "bidder" -> event.bidder = json.getLongValue();
            case "price" -> event.price = json.getLongValue();
            case "name" -> event.name = readsName ? json.getText() : null;
            case "city" -> event.city = readsCity ? json.getText() : null;
            case "state" -> event.state = readsState ? json.getText() : null;
            default -> json.skipChildren();
          }
        }
      }
      return event;
    }
  }

  static class Suggest
      extends KeyedCoProcessFunction<Long, Tuple2<Long, String>, Tuple2<Long, Long>, String> {
    transient ValueState<String> seller;
    transient ListState<Long> waiting;

    public void open(OpenContext context) {
      seller = getRuntimeContext().getState(new ValueStateDescriptor<>("seller", Types.STRING));
      waiting = getRuntimeContext().getListState(new ListStateDescriptor<>("waiting", Types.LONG));
    }

    public void processElement1(Tuple2<Long, String> person, Context context, Collector<String> out)
        throws Exception {
      seller.update(person.f1);
      var auctions = waiting.get().iterator();
      if (auctions.hasNext()) {
        auctions.forEachRemaining(auction -> out.collect(person.f1 + "\t" + auction));
        waiting.clear();
      }
    }

    public void processElement2(Tuple2<Long, Long> auction, Context context, Collector<String> out)
        throws Exception {
      String person = seller.value();
      if (person == null) waiting.add(auction.f1);
      else out.collect(person + "\t" + auction.f1);
    }
  }

  /** An aggregate that is changed in place, and is its own result. Only sessions merge. */
  abstract static class Fold<I, A> implements AggregateFunction<I, A, A> {
    public A getResult(A total) {
      return total;
    }

    public A merge(A total, A other) {
      throw new UnsupportedOperationException();
    }
  }

  static class Count extends Fold<Long, long[]> {
    public long[] createAccumulator() {
      return new long[1];
    }

    public long[] add(Long auction, long[] bids) {
      bids[0]++;
      return bids;
    }
  }

  /** Gives the window's start, the auction and its bids. */
  static class CountOfWindow
      implements WindowFunction<long[], Tuple3<Long, Long, Long>, Long, TimeWindow> {
    public void apply(Long auction, TimeWindow window, Iterable<long[]> totals,
        Collector<Tuple3<Long, Long, Long>> out) {
      for (long[] bids : totals) out.collect(Tuple3.of(window.getStart(), auction, bids[0]));
    }
  }

  /** Keeps the most bids, and the auctions that have them. */
  static class Leaders extends Fold<Tuple3<Long, Long, Long>, Tuple2<Long, List<Long>>> {
    public Tuple2<Long, List<Long>> createAccumulator() {
      return Tuple2.of(0L, new ArrayList<>());
    }

    public Tuple2<Long, List<Long>> add(
        Tuple3<Long, Long, Long> count, Tuple2<Long, List<Long>> leaders) {
      if (count.f2 > leaders.f0) {
        leaders.f0 = count.f2;
        leaders.f1.clear();
      }
      if (count.f2.equals(leaders.f0)) leaders.f1.add(count.f1);
      return leaders;
    }
  }

  static class LeaderLines
      implements WindowFunction<Tuple2<Long, List<Long>>, String, Long, TimeWindow> {
    public void apply(Long start, TimeWindow window, Iterable<Tuple2<Long, List<Long>>> totals,
        Collector<String> out) {
      for (var leaders : totals) {
        for (long auction : leaders.f1) out.collect(start + "\t" + auction + "\t" + leaders.f0);
      }
    }
  }

  /** Keeps the name of a person who has joined, and whether the person sells. */
  static class Seen extends Fold<Tuple2<Long, String>, Tuple2<String, Boolean>> {
    public Tuple2<String, Boolean> createAccumulator() {
      return Tuple2.of(null, false);
    }

    public Tuple2<String, Boolean> add(Tuple2<Long, String> event, Tuple2<String, Boolean> seen) {
      if (event.f1 == null) seen.f1 = true;
      else seen.f0 = event.f1;
      return seen;
    }
  }

  static class SellerLine
      implements WindowFunction<Tuple2<String, Boolean>, String, Long, TimeWindow> {
    public void apply(Long id, TimeWindow window, Iterable<Tuple2<String, Boolean>> totals,
        Collector<String> out) {
      for (var seen : totals) {
        if (seen.f0 != null && seen.f1) out.collect(id + "\t" + seen.f0 + "\t" + window.getStart());
      }
    }
  }
}
