import com.google.protobuf.ByteString;
import com.google.protobuf.Message;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.flink.api.java.utils.ParameterTool;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.statefun.flink.core.StatefulFunctionsConfig;
import org.apache.flink.statefun.flink.core.StatefulFunctionsJob;
import org.apache.flink.statefun.flink.core.spi.Modules;
import org.apache.flink.statefun.flink.io.datastream.SinkFunctionSpec;
import org.apache.flink.statefun.flink.io.datastream.SourceFunctionSpec;
import org.apache.flink.statefun.sdk.FunctionType;
import org.apache.flink.statefun.sdk.io.EgressIdentifier;
import org.apache.flink.statefun.sdk.io.IngressIdentifier;
import org.apache.flink.statefun.sdk.reqreply.generated.Address;
import org.apache.flink.statefun.sdk.reqreply.generated.FromFunction.Invocation;
import org.apache.flink.statefun.sdk.reqreply.generated.TypedValue;
import org.apache.flink.statefun.sdk.spi.StatefulFunctionModule;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.SinkFunction;
import org.apache.flink.streaming.api.functions.source.SourceFunction;

/**
 * Job runs Apache StateFun on a Flink inside this process, with a way in and out over HTTP. Only the messages that
 * start and check a measurement take that way. Its arguments are Flink's settings, and the port as --bench.port.
 */
public final class Job implements StatefulFunctionModule {
  private static final BlockingQueue<Invocation> incoming = new LinkedBlockingQueue<>();
  private static volatile byte[] lastRecord = new byte[0];

  public static void main(String[] args) {
    try {
      ParameterTool settings = ParameterTool.fromArgs(args);
      HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", settings.getInt("bench.port")), 0);
      server.createContext("/", Job::send);
      server.createContext("/compiling", Job::tellCompilingTime);
      server.start();

      Configuration flink = settings.getConfiguration();
      StatefulFunctionsConfig config = StatefulFunctionsConfig.fromFlinkConfiguration(flink);
      config.setProvider((loader, given) -> Modules.loadFromClassPath(given).createStatefulFunctionsUniverse());
      StatefulFunctionsJob.main(StreamExecutionEnvironment.createLocalEnvironment(1, flink), config);
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    System.exit(1); // The job has no end but failure, and the server's thread would keep the process.
  }

  /** PUT /namespace/name/id sends its body. The answer is the egress's last record, if there is one. */
  private static void send(HttpExchange exchange) throws IOException {
    String[] path = exchange.getRequestURI().getPath().split("/");
    incoming.add(Invocation.newBuilder()
        .setTarget(Address.newBuilder().setNamespace(path[1]).setType(path[2]).setId(path[3]))
        .setArgument(TypedValue.newBuilder()
            .setTypename(exchange.getRequestHeaders().getFirst("Statefun-Type"))
            .setHasValue(true)
            .setValue(ByteString.readFrom(exchange.getRequestBody())))
        .build());
    respond(exchange, lastRecord);
  }

  /** GET /compiling gives the milliseconds that Java has spent on compiling so far. */
  private static void tellCompilingTime(HttpExchange exchange) throws IOException {
    respond(exchange, Long.toString(ManagementFactory.getCompilationMXBean().getTotalCompilationTime()).getBytes());
  }

  private static void respond(HttpExchange exchange, byte[] body) throws IOException {
    exchange.sendResponseHeaders(200, 0);
    exchange.getResponseBody().write(body);
    exchange.close();
  }

  @Override
  public void configure(Map<String, String> settings, Binder binder) {
    IngressIdentifier<Message> ingress = new IngressIdentifier<>(Message.class, "bench", "requests");
    binder.bindIngress(new SourceFunctionSpec<>(ingress, new Source()));
    binder.bindIngressRouter(ingress, (message, downstream) -> {
      Invocation invocation = (Invocation) message;
      Address to = invocation.getTarget();
      downstream.forward(new FunctionType(to.getNamespace(), to.getType()), to.getId(), invocation.getArgument());
    });
    binder.bindEgress(new SinkFunctionSpec<>(new EgressIdentifier<>("bench", "tallies", TypedValue.class), new Sink()));
  }

  private static final class Source implements SourceFunction<Message> {
    @Override
    public void run(SourceContext<Message> context) throws InterruptedException {
      while (true) {
        Invocation message = incoming.take();
        synchronized (context.getCheckpointLock()) {
          context.collect(message);
        }
      }
    }

    @Override
    public void cancel() {} // Flink interrupts run.
  }

  private static final class Sink implements SinkFunction<TypedValue> {
    @Override
    public void invoke(TypedValue record, Context context) {
      lastRecord = record.getValue().toByteArray();
    }
  }
}
