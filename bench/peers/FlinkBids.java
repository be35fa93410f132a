import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The `stream` workload, with state on the heap, which is Flink's fastest. */
class FlinkBids {
  static void checkpointTo(String folder, Configuration conf) {
    conf.setString("execution.checkpointing.dir", "file://" + folder);
    conf.setString("execution.checkpointing.interval", "1s");
    conf.setString("state.backend.type", "hashmap");
  }

  static DataStream<String> totals(DataStream<String> lines) {
    WatermarkStrategy<Tuple3<Long, Long, Long>> disorder =
        WatermarkStrategy.forBoundedOutOfOrderness(Duration.ofSeconds(1));
    return lines.map(new Parser())
        .assignTimestampsAndWatermarks(disorder.withTimestampAssigner((bid, none) -> bid.f0))
        .keyBy(bid -> bid.f1, Types.LONG)
        .window(TumblingEventTimeWindows.of(Duration.ofSeconds(10)))
        .aggregate(new Total(), new Line());
  }

  /** Gives the time, the auction and the price, in one tuple that it reuses. */
  static class Parser implements MapFunction<String, Tuple3<Long, Long, Long>> {
    static final JsonFactory FACTORY = new JsonFactory();
    final Tuple3<Long, Long, Long> reused = new Tuple3<>();

    public Tuple3<Long, Long, Long> map(String line) throws Exception {
      try (JsonParser json = FACTORY.createParser(line)) {
        if (json.nextToken() != JsonToken.START_OBJECT) throw new IllegalArgumentException(line);
        for (String name = json.nextFieldName(); name != null; name = json.nextFieldName()) {
          long number = json.nextLongValue(-1);
          // Jackson interns names, so these comparisons end at once.
          if (name.equals("ts")) reused.f0 = number;
          else if (name.equals("auction")) reused.f1 = number;
          else if (name.equals("price")) reused.f2 = number;
        }
      }
      return reused;
    }
  }

  static final int BIDS = 0;
  static final int HIGHEST = 1;

  static class Total implements AggregateFunction<Tuple3<Long, Long, Long>, long[], long[]> {
    public long[] createAccumulator() {
      return new long[] {0, 0};
    }

    public long[] add(Tuple3<Long, Long, Long> bid, long[] total) {
      return plus(total, 1, bid.f2);
    }

    public long[] merge(long[] total, long[] other) {
      return plus(total, other[BIDS], other[HIGHEST]);
    }

    public long[] getResult(long[] total) {
      return total;
    }

    static long[] plus(long[] total, long bids, long price) {
      total[BIDS] += bids;
      if (price > total[HIGHEST]) total[HIGHEST] = price;
      return total;
    }
  }

  static class Line implements WindowFunction<long[], String, Long, TimeWindow> {
    public void apply(Long key, TimeWindow window, Iterable<long[]> totals, Collector<String> out) {
      for (long[] total : totals) {
        out.collect(window.getStart() + "\t" + key + "\t" + total[BIDS] + "\t" + total[HIGHEST]);
      }
    }
  }
}
