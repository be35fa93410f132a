import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.concat_ws;
import static org.apache.spark.sql.functions.sum;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.api.java.function.MapFunction;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import scala.Tuple2;

/** Arguments: rdd|ds WORKLOAD IN OUT RUNS. Both forms parse every record in Java user code. */
public class SparkJobs {
  static final int PARTITIONS = 8;

  static JavaSparkContext context() {
    SparkConf conf = new SparkConf().setMaster("local[2]").setAppName("peers")
        .set("spark.driver.host", "127.0.0.1")
        .set("spark.driver.bindAddress", "127.0.0.1")
        .set("spark.ui.enabled", "false")
        .set("spark.serializer", "org.apache.spark.serializer.KryoSerializer")
        .set("spark.kryo.referenceTracking", "false")
        .set("spark.shuffle.compress", "false")
        .set("spark.shuffle.spill.compress", "false")
        .set("spark.shuffle.file.buffer", "1m")
        .set("spark.sql.shuffle.partitions", "" + PARTITIONS)
        .set("spark.hadoop.fs.local.block.size", "" + (256 << 20))
        .set("spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version", "2");
    JavaSparkContext sc = new JavaSparkContext(conf);
    sc.setLogLevel("WARN");
    return sc;
  }

  public static void main(String[] args) throws Exception {
    try (JavaSparkContext sc = context()) {
      SparkSession sql = args[0].equals("ds") ? SparkSession.builder().getOrCreate() : null;
      for (int run = 1; run <= Integer.parseInt(args[4]); run++) {
        long start = System.nanoTime();
        if (sql == null) rdd(sc, args[1], args[2], args[3] + "/" + run);
        else dataset(sql, args[1], args[2], args[3] + "/" + run);
        Report.job((System.nanoTime() - start) / 1e9);
      }
    }
  }

  static void rdd(JavaSparkContext sc, String workload, String in, String out) {
    var pairs = switch (workload) {
      case "wordcount" -> sc.textFile(in).coalesce(2)
          .mapPartitionsToPair(SparkJobs::countWords).reduceByKey(Long::sum);
      case "sort" -> sc.textFile(in).mapToPair(SparkJobs::record).sortByKey(true, 4 * PARTITIONS);
      case "join" -> sc.textFile(in + "/orders").mapToPair(SparkJobs::order)
          .join(sc.textFile(in + "/customers").mapToPair(SparkJobs::customer), 4 * PARTITIONS)
          .mapToPair(joined -> new Tuple2<>(joined._2()._2(), joined._2()._1()))
          .reduceByKey(Long::sum, 1);
      default -> throw new IllegalArgumentException(workload);
    };
    pairs.map(pair -> pair._1() + "\t" + pair._2()).saveAsTextFile(out);
  }

  static void dataset(SparkSession sql, String workload, String in, String out) {
    var text = Encoders.STRING();
    var number = Encoders.LONG();
    Dataset<Row> pairs = switch (workload) {
      case "wordcount" -> sql.read().textFile(in).coalesce(2)
          .flatMap((FlatMapFunction<String, String>) line -> words(line).iterator(), text)
          .groupBy("value").count();
      case "sort" -> sql.read().textFile(in)
          .map((MapFunction<String, Tuple2<String, String>>) SparkJobs::record,
              Encoders.tuple(text, text))
          .toDF("key", "payload").sort("key");
      case "join" -> sql.read().textFile(in + "/orders")
          .map((MapFunction<String, Tuple2<Long, Long>>) SparkJobs::order,
              Encoders.tuple(number, number))
          .toDF("id", "amount")
          .join(sql.read().textFile(in + "/customers")
              .map((MapFunction<String, Tuple2<Long, String>>) SparkJobs::customer,
                  Encoders.tuple(number, text))
              .toDF("id", "country").hint("shuffle_hash"), "id")
          .groupBy("country").agg(sum("amount"));
      default -> throw new IllegalArgumentException(workload);
    };
    pairs.toDF("a", "b").select(concat_ws("\t", col("a"), col("b").cast("string")))
        .write().text(out);
  }

  static List<String> words(String line) {
    List<String> words = new ArrayList<>(16);
    for (int start = 0, i = 0; i <= line.length(); i++) {
      if (i == line.length() || line.charAt(i) <= ' ') {
        if (i > start) words.add(line.substring(start, i));
        start = i + 1;
      }
    }
    return words;
  }

  static Iterator<Tuple2<String, Long>> countWords(Iterator<String> lines) {
    Map<String, long[]> counts = new HashMap<>();
    while (lines.hasNext()) {
      for (String word : words(lines.next())) counts.computeIfAbsent(word, w -> new long[1])[0]++;
    }
    return counts.entrySet().stream().map(e -> new Tuple2<>(e.getKey(), e.getValue()[0])).iterator();
  }

  static Tuple2<String, String> record(String line) {
    return new Tuple2<>(line.substring(0, 10), line.substring(11));
  }

  static Tuple2<Long, Long> order(String line) {
    int first = line.indexOf(','), second = line.indexOf(',', first + 1);
    return new Tuple2<>(Long.parseLong(line, first + 1, second, 10),
        Long.parseLong(line, second + 1, line.length(), 10));
  }

  static Tuple2<Long, String> customer(String line) {
    int comma = line.indexOf(',');
    return new Tuple2<>(Long.parseLong(line, 0, comma, 10), line.substring(comma + 1));
  }
}
