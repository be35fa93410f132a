import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.ChainingStrategy;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.transformations.PhysicalTransformation;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Arguments: WORKLOAD IN OUT RUNS. */
public class FlinkJobs {
  public static void main(String[] args) throws Exception {
    boolean streams = !args[0].equals("wordcount");
    for (int run = 1; run <= Integer.parseInt(args[3]); run++) {
      Configuration conf = new Configuration();
      for (String key : new String[] {"rest.address", "rest.bind-address", "jobmanager.rpc.address",
          "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"}) {
        conf.setString(key, "127.0.0.1");
      }
      conf.setString("pipeline.object-reuse", "true");
      conf.setString("pipeline.generic-types", "false"); // Fail rather than fall back to Kryo.
      conf.setString("restart-strategy.type", "none");
      conf.setString("execution.runtime-mode", streams ? "STREAMING" : "BATCH");
      if (streams) FlinkBids.checkpointTo(args[2] + "/_checkpoints", conf);
      var env = StreamExecutionEnvironment.createLocalEnvironment(2, conf);
      results(env, args[0], args[1]).sinkTo(
          FileSink.forRowFormat(new Path(args[2] + "/" + run), new SimpleStringEncoder<String>())
              .withBucketAssigner(new BasePathBucketAssigner<>())
              .withRollingPolicy(OnCheckpointRollingPolicy.build()).build());
      Report.job(env.execute().getNetRuntime() / 1e3);
    }
  }

  static DataStream<String> results(StreamExecutionEnvironment env, String workload, String in) {
    return switch (workload) {
      case "wordcount" -> wordcount(lines(env, in));
      case "stream" -> FlinkBids.totals(lines(env, in));
      case "q1" -> FlinkNexmark.q1(lines(env, in + "/bids"));
      case "q3" -> FlinkNexmark.q3(lines(env, in + "/persons"), lines(env, in + "/auctions"));
      case "q5" -> FlinkNexmark.q5(lines(env, in + "/bids"));
      case "q8" -> FlinkNexmark.q8(lines(env, in + "/persons"), lines(env, in + "/auctions"));
      default -> throw new IllegalArgumentException(workload);
    };
  }

  static DataStream<String> lines(StreamExecutionEnvironment env, String folder) {
    var source = FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(folder));
    return env.fromSource(source.build(), WatermarkStrategy.noWatermarks(), "lines");
  }

  static DataStream<String> wordcount(DataStream<String> lines) {
    var counts = lines.transform(
        "combine", Types.<Tuple2<String, Long>>TUPLE(Types.STRING, Types.LONG), new CountWords());
    ((PhysicalTransformation<?>) counts.getTransformation())
        .setChainingStrategy(ChainingStrategy.ALWAYS);
    return counts.keyBy(count -> count.f0, Types.STRING)
        .reduce((a, b) -> Tuple2.of(a.f0, a.f1 + b.f1))
        .map(count -> count.f0 + "\t" + count.f1, Types.STRING);
  }

  /** A combiner: DataStream has none, and would otherwise shuffle and sort every word. */
  static class CountWords extends AbstractStreamOperator<Tuple2<String, Long>>
      implements OneInputStreamOperator<String, Tuple2<String, Long>>, BoundedOneInput {
    final Map<String, long[]> counts = new HashMap<>();

    public void processElement(StreamRecord<String> record) {
      String line = record.getValue();
      for (int start = 0, i = 0; i <= line.length(); i++) {
        if (i == line.length() || line.charAt(i) <= ' ') {
          if (i > start) counts.computeIfAbsent(line.substring(start, i), w -> new long[1])[0]++;
          start = i + 1;
        }
      }
    }

    public void endInput() {
      counts.forEach((word, n) -> output.collect(new StreamRecord<>(Tuple2.of(word, n[0]))));
    }
  }
}
