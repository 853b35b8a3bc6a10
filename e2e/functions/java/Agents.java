import com.google.gson.reflect.TypeToken;
import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Objects;
import org.apache.flink.statefun.sdk.java.Context;
import org.apache.flink.statefun.sdk.java.StatefulFunctions;
import org.apache.flink.statefun.sdk.java.ValueSpec;
import org.apache.flink.statefun.sdk.java.message.Message;
import org.apache.flink.statefun.sdk.java.types.Type;

/** The actions of an agent, as ordinary functions on Apache's SDK. ../agents.go describes them. */
final class Agents {
  record Plan(String note, List<Job> jobs) {}

  record Job(String world, String place, boolean counted, int unneeded) {}

  record Visit(String id, String place) {}

  record Report(String place, int ticket) {}

  record TaskFailed(String event) {}

  private static final Type<Job> JOB = Json.type("e2e/Job", Job.class);
  private static final Type<Report> REPORT = Json.type("e2e/Report", Report.class);
  private static final Type<TaskFailed> TASK_FAILED = Json.type("io.statefun.runtime/TaskFailed", TaskFailed.class);

  private static final ValueSpec<Plan> PLAN = ValueSpec.named("plan").withCustomType(Json.type("e2e/Plan", Plan.class));
  private static final ValueSpec<Integer> TOTAL = ValueSpec.named("total").withIntType();
  private static final ValueSpec<List<Report>> REPORTS =
      ValueSpec.named("reports").withCustomType(Json.type("e2e/Reports", new TypeToken<List<Report>>() {}));

  static void register(StatefulFunctions functions) {
    Sdk.bind(functions, "e2e/planner", Agents::planner, List.of(PLAN));
    Sdk.bind(functions, "e2e/labourer", Agents::labourer, List.of(TOTAL));
    Sdk.bind(functions, "e2e/gatherer", Agents::gatherer, List.of(PLAN, REPORTS));
  }

  private static void planner(Context context, Message message) {
    Plan plan = message.as(PLAN.type());
    context.storage().set(PLAN, plan);
    for (Job job : Objects.requireNonNullElse(plan.jobs(), List.<Job>of())) {
      context.send(Sdk.message(context.self(), JOB, job));
    }
  }

  private static int visit(String world, Visit visit) throws IOException {
    byte[] body = Json.write(visit);
    var connection = (HttpURLConnection) URI.create(world).toURL().openConnection(Proxy.NO_PROXY);
    try {
      connection.setDoOutput(true);
      // A request that is streamed is never repeated, and the world counts its visits.
      connection.setFixedLengthStreamingMode(body.length);
      connection.getOutputStream().write(body);
      if (connection.getResponseCode() != HttpURLConnection.HTTP_OK) {
        throw new IOException(visit.place() + " is closed");
      }
      return Json.read(connection.getInputStream().readAllBytes(), TypeToken.get(Integer.class));
    } finally {
      connection.disconnect();
    }
  }

  private static void labourer(Context context, Message message) throws IOException {
    Job job = message.as(JOB);
    int ticket = visit(job.world(), new Visit(context.self().id(), job.place()));
    int total = context.storage().get(TOTAL).orElse(0);
    if (job.counted()) {
      context.storage().set(TOTAL, total + 1);
    }
    boolean unneeded = job.unneeded() > 0 && total >= job.unneeded();
    context.send(Sdk.message(context.self(), REPORT, new Report(job.place(), unneeded ? 0 : ticket)));
  }

  private static Report reportIn(Message message) {
    if (message.is(REPORT)) {
      return message.as(REPORT);
    }
    Job job = Json.read(Base64.getDecoder().decode(message.as(TASK_FAILED).event()), TypeToken.get(Job.class));
    return new Report(job.place(), 0);
  }

  private static void gatherer(Context context, Message message) {
    List<Report> reports = context.storage().get(REPORTS).orElseGet(ArrayList::new);
    reports.add(reportIn(message));
    context.storage().set(REPORTS, reports);
    Plan plan = context.storage().get(PLAN).orElseThrow();
    if (reports.size() == plan.jobs().size()) {
      Sdk.reply(context, REPORTS.type(), reports);
      var script = new Functions.Script(plan.note(), List.of());
      context.send(Sdk.message(Sdk.address(Functions.ACTOR, context.self().id()), Functions.SCRIPT, script));
    }
  }
}
